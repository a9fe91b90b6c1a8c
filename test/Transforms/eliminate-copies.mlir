// RUN: xopt %s --split-input-file --xopt-fuse --xopt-eliminate-copies | FileCheck %s
// RUN: xopt %s --split-input-file --xopt-fuse --xopt-eliminate-copies=keep-copies | FileCheck %s --check-prefix=KEEP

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
// CHECK: xopt.copy {{.*}} because "the op at {{.*}} needs the old value"
func.func @transposed(%x: !x) -> (!x {xopt.updates = 0}) {
  %y = xopt.view %x at <d0 + d1 * 8> : !x to !x
  return %y : !x
}

// -----

!x = tensor<8xf32>

// KEEP-LABEL: @chain
// KEEP-COUNT-2: because "every copy is kept"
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

// -----

!x = tensor<8xf32>

// CHECK-LABEL: @the_reader_moves_first
// CHECK-NOT: xopt.copy
// CHECK: math.exp
// CHECK-NOT: xopt.copy
// CHECK: xopt.call "writer"
func.func @the_reader_moves_first(%x: !x) -> (!x, !x {xopt.updates = 0}) {
  %new = xopt.call "writer" id 0 (%x) ties [0] : (!x) -> !x
  %y = math.exp %x : !x
  return %y, %new : !x, !x
}

// -----

!base = tensor<?x24xf32, #xopt.sizes<s0>>
!part = tensor<?x8xf32, #xopt.sizes<s0>>

// The windows interleave in memory, and do not overlap.
// CHECK-LABEL: @other_columns
// CHECK-NOT: xopt.copy
// CHECK: return
func.func @other_columns(%qkv: !base) -> (!part, !base {xopt.updates = 0}) {
  %new = xopt.call "rotary" id 0 (%qkv) ties [0]
      {windows = [#xopt.window<0 [s0, 8] at d0 * 24 + d1>]} : (!base) -> !base
  %q = xopt.view %new at <d0 * 24 + d1> : !base to !part
  %v = xopt.view %qkv at <d0 * 24 + d1 + 16> : !base to !part
  %y = arith.mulf %q, %v : !part
  return %y, %new : !part, !base
}

// -----

!x = tensor<?x8xf32, #xopt.sizes<s0>>

// CHECK-LABEL: @only_what_is_overwritten
// CHECK: xopt.copy {{.*}} needs the old value" : tensor<2x8xf32>
// CHECK: xopt.call "writer"
// CHECK: tensor.concat dim(0)
func.func @only_what_is_overwritten(%x: !x) -> (!x, !x {xopt.updates = 0}) {
  %new = xopt.call "writer" id 0 (%x) ties [0]
      {windows = [#xopt.window<0 [2, 8] at d0 * 8 + d1 + 24>]} : (!x) -> !x
  %y = arith.subf %new, %x : !x
  return %y, %new : !x, !x
}
