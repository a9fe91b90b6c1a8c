// CUDA graphs, against mocks whose nodes keep the arguments that they were given.
// The mocks run products, and only print kernels.

// RUN: xopt %s --emit=bundle -o %t
// RUN: run-on-mocks %t 2 3 one one one move one move one one two capturing \
// RUN:   | grep -v 'contexts\|result' | FileCheck %s --match-full-lines

// The first call warms up.
// CHECK:      reserve a workspace
// CHECK-NEXT: map_0<<<1, 256, 0, one>>>(first element 1, scalar 2)
// CHECK-NEXT: map_1<<<1, 256, 0, one>>>(first element 14, scalar 2)

// The second records, and the third only replays.
// CHECK-NEXT: a product with a workspace
// CHECK-NEXT: instantiate 3 nodes
// CHECK-NEXT: replay on one
// CHECK-NEXT: map_0<<<1, 256, 0, a graph>>>(first element 1, scalar 2)
// CHECK-NEXT: map_1<<<1, 256, 0, a graph>>>(first element 14, scalar 2)
// CHECK-NEXT: replay on one

// A product is recorded again when its operand moves.
// CHECK:      instantiate 3 nodes
// CHECK-NEXT: replay on one
// CHECK-NEXT: map_0<<<1, 256, 0, a graph>>>(first element 2, scalar 2)
// CHECK-NEXT: map_1<<<1, 256, 0, a graph>>>(first element 56, scalar 2)
// CHECK:      map_1<<<1, 256, 0, a graph>>>(first element 224, scalar 2)

// Once it keeps moving, it is left out.
// CHECK-NEXT: map_0<<<1, 256, 0, one>>>(first element 4, scalar 2)
// CHECK-NEXT: map_1<<<1, 256, 0, one>>>(first element 224, scalar 2)

// Each stream has its own workspace, and a user's capture gets none.
// CHECK-NEXT: reserve a workspace
// CHECK-NEXT: map_0<<<1, 256, 0, two>>>(first element 4, scalar 2)
// CHECK-NEXT: map_1<<<1, 256, 0, two>>>(first element 224, scalar 2)
// CHECK-NEXT: map_0<<<1, 256, 0, capturing>>>(first element 4, scalar 2)
// CHECK-NEXT: map_1<<<1, 256, 0, capturing>>>(first element 224, scalar 2)
// CHECK-NEXT: destroy a graph

// A graph does not serve another math mode.
// RUN: run-on-mocks %t 2 3 one one one tf32 one one | FileCheck %s --check-prefix=MODE
// MODE-COUNT-2: instantiate 3 nodes

// A stream for each request does not leave a workspace for each.
// RUN: run-on-mocks %t 2 3 a b c d e f g h i j k l m n o p q r | grep reserve | count 16

!x = tensor<?x3xf32, #xopt.sizes<s0>>
!t = tensor<3x?xf32, #xopt.sizes<s0>>
!gram = tensor<?x?xf32, #xopt.sizes<s0, s0>>

func.func @main(%x: !x) -> (!x, !gram) {
  %exp = math.exp %x : !x
  %t = xopt.view %x at <d0 + d1 * 3> : !x to !t
  %rows = xopt.matmul %x, %t : !x, !t to !gram
  %sin = math.sin %rows : !gram
  return %exp, %sin : !x, !gram
}
