// RUN: xopt %s | xopt | FileCheck %s

!matrix = !plan.buffer<f32[s0, s0] strides [s0, 1]>
!bytes = !plan.buffer<i8[s0 * s0 * 4 + 256] strides [1]>

// CHECK: #plan.tensor_map<1 offset 0 sizes [64, s0] strides [2, 128] box [64, 8]>
func.func private @kernel() attributes {plan.tensor_maps = [#plan.tensor_map<1 offset 0 sizes [64, s0] strides [2, 128] box [64, 8]>]}

// CHECK-LABEL: @main(%arg0: !plan.buffer<f32[s0, s0] strides [s0, 1]> {plan.written})
func.func @main(%x: !matrix {plan.written}) {
  // CHECK: %[[ARENA:.*]] = plan.alloc : !plan.buffer<i8[(s0 * s0) * 4 + 256] strides [1]>
  %arena = plan.alloc : !bytes
  // CHECK: plan.clear %[[ARENA]]
  plan.clear %arena : !bytes
  // CHECK: %[[Y:.*]] = plan.view %[[ARENA]] offset <256>
  %y = plan.view %arena offset <256> : !bytes to !matrix
  // CHECK: plan.matmul %arg0, %arg0 into %[[Y]]
  plan.matmul %x, %x into %y : !matrix, !matrix into !matrix
  // CHECK: plan.launch @kernel(%[[Y]]) into (%arg0) copy "asked"
  plan.launch @kernel(%y) into (%x) copy "asked" : (!matrix) -> !matrix
  // CHECK: %[[OBJECT:.*]] = plan.call "op" id 0 (%arg0) because "unknown"
  %object = plan.call "op" id 0 (%x) because "unknown" : (!matrix) -> !xopt.object
  // CHECK: plan.free %[[OBJECT]] : !xopt.object
  plan.free %object : !xopt.object
  return
}
