// A launch overlaps only a launch of the same call, on a stream or in a graph.

// RUN: xopt %s --emit=bundle -o %t
// RUN: run-on-mocks %t 2 3 one one | grep -v 'contexts\|result' | FileCheck %s
// RUN: env MOCK_CUDA_OLD=1 run-on-mocks %t 2 3 one one | FileCheck %s --check-prefix=NEVER
// RUN: xopt %s --emit=bundle --arch=sm_80 -o %t
// RUN: run-on-mocks %t 2 3 one one | FileCheck %s --check-prefix=NEVER
// RUN: xopt %s --xopt-pipeline=overlap=0 --emit=bundle -o %t
// RUN: run-on-mocks %t 2 3 one one | FileCheck %s --check-prefix=NEVER

// CHECK:      reserve a workspace
// CHECK-NEXT: map_0
// CHECK-NEXT: overlap a launch
// CHECK-NEXT: map_1
// CHECK-NEXT: map_2
// CHECK-NEXT: overlap node 1
// CHECK-NEXT: a product with a workspace
// CHECK-NEXT: instantiate 4 nodes

// NEVER-NOT: overlap
// NEVER: instantiate 4 nodes

!x = tensor<?x3xf32, #xopt.sizes<s0>>
!t = tensor<3x?xf32, #xopt.sizes<s0>>
!column = tensor<?xf32, #xopt.sizes<s0>>
!gram = tensor<?x?xf32, #xopt.sizes<s0, s0>>

func.func @main(%x: !x) -> (!x, !column, !gram) {
  %exp = math.exp %x : !x
  %firsts = xopt.view %exp at <d0 * 3> : !x to !column
  %cos = math.cos %firsts : !column
  %t = xopt.view %x at <d0 + d1 * 3> : !x to !t
  %rows = xopt.matmul %x, %t : !x, !t to !gram
  %sin = math.sin %rows : !gram
  return %exp, %cos, %sin : !x, !column, !gram
}
