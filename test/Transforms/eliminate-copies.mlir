// RUN: xopt %s --split-input-file --xopt-fuse --xopt-eliminate-copies | FileCheck %s

!x = tensor<8x8xf32>

// CHECK-LABEL: @elementwise
// CHECK-NEXT: xopt.fusion(%arg0, %arg0) ties [1]
// CHECK-NOT: xopt.copy
func.func @elementwise(%x: !x) -> (!x {xopt.updates = 0}) {
  %y = math.exp %x : !x
  return %y : !x
}

// -----

!x = tensor<8x8xf32>

// CHECK-LABEL: @transposed
// CHECK: xopt.copy {{.*}} because "the new value could not be computed in its argument"
func.func @transposed(%x: !x) -> (!x {xopt.updates = 0}) {
  %y = xopt.view %x at <d0 + d1 * 8> : !x to !x
  return %y : !x
}

// -----

!x = tensor<8xf32>

// CHECK-LABEL: @chain
// CHECK-NOT: xopt.copy
// CHECK: return
func.func @chain(%cache: !x, %new: tensor<2xf32>) -> (!x {xopt.updates = 0}) {
  %a = xopt.scatter %new into %cache at <d0> : tensor<2xf32> into !x
  %b = xopt.call "append" id 0 (%a) ties [0] : (!x) -> !x
  return %b : !x
}

// -----

!x = tensor<8xf32>

// CHECK-LABEL: @read_afterwards
// CHECK: xopt.copy {{.*}} because "reader at model.py:7 needs the old value"
// CHECK: xopt.call "writer"
func.func @read_afterwards(%x: !x) {
  %old = math.exp %x : !x
  %new = xopt.call "writer" id 0 (%old) ties [0] : (!x) -> !x
  xopt.call "reader" id 1 (%old) : (!x) -> () loc("model.py":7:0)
  return
}

// -----

!x = tensor<8xf32>

// CHECK-LABEL: @the_caller_s
// CHECK: xopt.copy {{.*}} because "the caller needs the old value"
func.func @the_caller_s(%x: !x) -> !x {
  %new = xopt.call "writer" id 0 (%x) ties [0] : (!x) -> !x
  return %new : !x
}
