// RUN: xopt %s --split-input-file --xopt-fuse | FileCheck %s

!x = tensor<?x8xf32, #xopt.sizes<s0>>
!row = tensor<?xf32, #xopt.sizes<s0>>

// CHECK-LABEL: @around_a_reduction
// CHECK-NEXT: xopt.fusion(%arg0)
// CHECK-NOT: xopt.fusion
// CHECK: return
func.func @around_a_reduction(%x: !x) -> !x {
  %exp = math.exp %x : !x
  %sum = xopt.reduce sum %exp : !x to !row
  %sums = xopt.view %sum at <d0> : !row to !x
  %y = arith.divf %exp, %sums : !x
  return %y : !x
}

// -----

!x = tensor<8x8xf32>

// CHECK-LABEL: @another_row_s_sum
// CHECK-COUNT-2: xopt.fusion
func.func @another_row_s_sum(%x: !x) -> !x {
  %sum = xopt.reduce sum %x : !x to tensor<8xf32>
  %sums = xopt.view %sum at <d1> : tensor<8xf32> to !x
  %y = arith.divf %x, %sums : !x
  return %y : !x
}

// -----

!x = tensor<8xf32>

// CHECK-LABEL: @not_across_a_call
// CHECK: xopt.fusion
// CHECK: xopt.call
// CHECK-NEXT: xopt.fusion
func.func @not_across_a_call(%x: !x) -> !x {
  %a = math.exp %x : !x
  %b = xopt.call "op" id 0 (%a) : (!x) -> !x
  %c = arith.addf %a, %b : !x
  return %c : !x
}

// -----

!x = tensor<1x64xbf16>
!w = tensor<64x64xbf16>

// CHECK-LABEL: @prologue_products_and_epilogue
// CHECK-NEXT: xopt.fusion
// CHECK-NOT: xopt.fusion
// CHECK: return
func.func @prologue_products_and_epilogue(%x: !x, %w1: !w, %w2: !w) -> !x {
  %normed = xopt.rms_norm %x epsilon 0.5 into %x : !x into !x
  %t1 = xopt.view %w1 at <d0 + d1 * 64> : !w to !w
  %t2 = xopt.view %w2 at <d0 + d1 * 64> : !w to !w
  %gate = xopt.matmul %normed, %t1 : !x, !w to !x
  %up = xopt.matmul %normed, %t2 : !x, !w to !x
  %y = xopt.silu_and_mul %gate, %up into %gate : !x
  return %y : !x
}

// -----

!w = tensor<72x72xbf16>

// CHECK-LABEL: @a_large_product_reads_its_view_in_place
// CHECK-NEXT: xopt.view
// CHECK-NEXT: xopt.matmul
// CHECK-NEXT: return
func.func @a_large_product_reads_its_view_in_place(%x: !w, %w: !w) -> !w {
  %t = xopt.view %w at <d0 + d1 * 72> : !w to !w
  %y = xopt.matmul %x, %t : !w, !w to !w
  return %y : !w
}

// -----

!x = tensor<512xf32>

// CHECK-LABEL: @siblings
// CHECK-NEXT: :2 = xopt.fusion(%arg0)
func.func @siblings(%x: !x) -> (!x, !x) {
  %cos = math.cos %x : !x
  %sin = math.sin %x : !x
  return %cos, %sin : !x, !x
}

// -----

// CHECK-LABEL: @neighbours_of_other_sizes
// CHECK-NEXT: :2 = xopt.fusion(%arg0, %arg1)
func.func @neighbours_of_other_sizes(%x: tensor<8xf32>, %y: tensor<24xf32>) -> (tensor<8xf32>, tensor<24xf32>) {
  %cos = math.cos %x : tensor<8xf32>
  %sin = math.sin %y : tensor<24xf32>
  return %cos, %sin : tensor<8xf32>, tensor<24xf32>
}

// -----

!x = tensor<8x64xbf16>
!w = tensor<64x64xbf16>

// CHECK-LABEL: @a_cast_of_the_weights
// CHECK-NEXT: xopt.fusion
// CHECK: arith.sitofp
// CHECK-NOT: xopt.fusion
// CHECK: xopt.matmul
func.func @a_cast_of_the_weights(%x: !x, %bytes: tensor<64x64xi8>) -> !x {
  %w = arith.sitofp %bytes : tensor<64x64xi8> to !w
  %t = xopt.view %w at <d0 + d1 * 64> : !w to !w
  %y = xopt.matmul %x, %t : !x, !w to !x
  return %y : !x
}

// -----

!x = tensor<8x524288xf32>

// Rows this long take a launch for each pass. Neither stores the exponentials.
// CHECK-LABEL: @a_bulky_value_is_computed_again
// CHECK-NEXT: xopt.fusion(%arg0) : ({{.*}}) -> tensor<8xf32>
// CHECK: math.exp
// CHECK: xopt.fusion
// CHECK: math.exp
func.func @a_bulky_value_is_computed_again(%x: !x) -> !x {
  %exp = math.exp %x : !x
  %sum = xopt.reduce sum %exp : !x to tensor<8xf32>
  %sums = xopt.view %sum at <d0> : tensor<8xf32> to !x
  %y = arith.divf %exp, %sums : !x
  return %y : !x
}
