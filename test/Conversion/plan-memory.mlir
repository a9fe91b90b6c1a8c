// RUN: xopt %s --xopt-fuse --xopt-eliminate-copies --xopt-plan-memory | FileCheck %s
// RUN: not xopt %s --xopt-plan-memory 2>&1 | FileCheck %s --check-prefix=EARLY

// EARLY: error: 'math.exp' op is outside any fusion; run xopt-fuse first

!x = tensor<?x64xf32, #xopt.sizes<s0>>
!w = tensor<64x64xf32>

// Two slots take turns, and the equal fusions share a kernel.
// CHECK: %[[ARENA:.*]] = plan.alloc internal : !plan.buffer<i8[s0 * 512] strides [1]>
// CHECK-NEXT: plan.view %[[ARENA]] offset <0>
// CHECK-NEXT: plan.launch @map_0
// CHECK-NEXT: plan.view %[[ARENA]] offset <s0 * 256>
// CHECK-NEXT: plan.matmul
// CHECK-NEXT: plan.view %[[ARENA]] offset <0>
// CHECK-NEXT: plan.launch @map_0
// What a call sees is allocated alone, and freed after its last use.
// CHECK-NEXT: %[[SEEN:.*]] = plan.alloc
// CHECK-NEXT: plan.matmul {{.*}} into %[[SEEN]]
// CHECK-NEXT: %[[RESULT:.*]] = plan.call "op" id 0 (%[[SEEN]])
// CHECK-NEXT: plan.free %[[SEEN]]
// CHECK-NEXT: return %[[RESULT]]
// CHECK: func.func private @map_0
// CHECK-NOT: func.func
func.func @main(%x: !x, %w: !w) -> !x {
  %a = math.exp %x : !x
  %b = xopt.matmul %a, %w : !x, !w to !x
  %c = math.exp %b : !x
  %d = xopt.matmul %c, %w : !x, !w to !x
  %e = xopt.call "op" id 0 (%d) : (!x) -> !x
  return %e : !x
}
