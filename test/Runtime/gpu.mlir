// The calls that the runtime makes of the CUDA driver and cuBLAS, against mocks.

// RUN: xopt %s --emit=bundle -o %t
// RUN: run-on-mocks %t 2 3 | FileCheck %s
// RUN: run-on-mocks %t 1 3 | FileCheck %s --check-prefix=ROW
// RUN: run-on-mocks %t 0 3 | FileCheck %s --check-prefix=EMPTY
// RUN: not env MOCK_CUDA_FAIL=1 run-on-mocks %t 2 3 | FileCheck %s --check-prefix=REFUSED

// CHECK: map_0<<<1, 256, 0, the stream>>>(first element 1, scalar 2)
// CHECK-NEXT: contexts left: 0
// CHECK-NEXT: result: 14 32 32 77{{$}}
// CHECK-NEXT: result: 17 22 27 22 29 36 27 36 45{{$}}
// CHECK-NEXT: result: 8 50{{$}}

// ROW: result: 14{{$}}
// ROW-NEXT: result: 1 2 3 2 4 6 3 6 9{{$}}

// EMPTY-NOT: map_0
// EMPTY: result:{{$}}
// EMPTY-NEXT: result: 0 0 0 0 0 0 0 0 0{{$}}

// REFUSED: contexts left: 0
// REFUSED-NEXT: error: the NVIDIA driver cannot load code for sm_90a on Mock GPU 1: no kernel image

!x = tensor<?x3xf32, #xopt.sizes<s0>>
!t = tensor<3x?xf32, #xopt.sizes<s0>>
!gram = tensor<?x?xf32, #xopt.sizes<s0, s0>>
!left = tensor<?x1x2xf32, #xopt.sizes<s0>>
!right = tensor<?x2x1xf32, #xopt.sizes<s0>>
!dots = tensor<?x1x1xf32, #xopt.sizes<s0>>

func.func @main(%x: !x) -> (!gram, tensor<3x3xf32>, !dots, !x) {
  %t = xopt.view %x at <d0 + d1 * 3> : !x to !t
  %rows = xopt.matmul %x, %t : !x, !t to !gram
  %columns = xopt.matmul %t, %x : !t, !x to tensor<3x3xf32>
  %left = xopt.view %x at <d0 * 3 + d2> : !x to !left
  %right = xopt.view %x at <d0 * 3 + d1 + 1> : !x to !right
  %dots = xopt.matmul %left, %right : !left, !right to !dots
  %exp = math.exp %x : !x
  return %rows, %columns, %dots, %exp : !gram, tensor<3x3xf32>, !dots, !x
}
