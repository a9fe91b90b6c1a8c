// RUN: xopt %s --split-input-file --xopt-recognize | FileCheck %s

!x = tensor<?x8xf32, #xopt.sizes<s0>>
!half = tensor<?x8xbf16, #xopt.sizes<s0>>
!row = tensor<?xf32, #xopt.sizes<s0>>

// CHECK-LABEL: @residual_norm
// CHECK-NEXT: xopt.fused_add_rms_norm %arg1, %arg0 weight(%arg2 : tensor<8xbf16>) epsilon 2.500000e-01
// CHECK-NEXT: return
func.func @residual_norm(%a: !half, %b: !half, %w: tensor<8xbf16>) -> (!half, !half) {
  %sum = arith.addf %a, %b : !half
  %x = arith.extf %sum : !half to !x
  %squares = arith.mulf %x, %x : !x
  %total = xopt.reduce sum %squares : !x to !row
  %count = xopt.splat 8.0 : f32 to !row
  %mean = arith.divf %total, %count : !row
  %epsilon = xopt.splat 0.25 : f32 to !row
  %shifted = arith.addf %epsilon, %mean : !row
  %scale = math.rsqrt %shifted : !row
  %scales = xopt.view %scale at <d0> : !row to !x
  %normed = arith.mulf %scales, %x : !x
  %rounded = arith.truncf %normed : !x to !half
  %weights = xopt.view %w at <d1> : tensor<8xbf16> to !half
  %y = arith.mulf %weights, %rounded : !half
  return %y, %sum : !half, !half
}

// -----

// Each element is scaled by the row that has its column's number.
// CHECK-LABEL: @not_a_norm
// CHECK-NOT: rms_norm
// CHECK: return
func.func @not_a_norm(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %squares = arith.mulf %x, %x : tensor<8x8xf32>
  %total = xopt.reduce sum %squares : tensor<8x8xf32> to tensor<8xf32>
  %count = xopt.splat 8.0 : f32 to tensor<8xf32>
  %mean = arith.divf %total, %count : tensor<8xf32>
  %shifted = arith.addf %mean, %count : tensor<8xf32>
  %scale = math.rsqrt %shifted : tensor<8xf32>
  %scales = xopt.view %scale at <d1> : tensor<8xf32> to tensor<8x8xf32>
  %y = arith.mulf %x, %scales : tensor<8x8xf32>
  return %y : tensor<8x8xf32>
}

// -----

!x = tensor<3x8xf16>
!half = tensor<3x4xf16>

// CHECK-LABEL: @rotary
// CHECK-NEXT: xopt.rotary_embedding %arg0 cos %arg1 sin %arg2
// CHECK-NEXT: return
func.func @rotary(%x: !x, %cos: !x, %sin: !x) -> !x {
  %a = xopt.view %x at <d0 * 8 + d1> : !x to !half
  %b = xopt.view %x at <d0 * 8 + d1 + 4> : !x to !half
  %negated = arith.negf %b : !half
  %rotated = tensor.concat dim(1) %negated, %a : (!half, !half) -> !x
  %even = arith.mulf %x, %cos : !x
  %odd = arith.mulf %sin, %rotated : !x
  %y = arith.addf %odd, %even : !x
  return %y : !x
}

// -----

!x = tensor<3x8xf16>
!half = tensor<3x4x1xf16>

// CHECK-LABEL: @interleaved_rotary
// CHECK-NEXT: xopt.rotary_embedding interleaved %arg0 cos %arg1 sin %arg2
func.func @interleaved_rotary(%x: !x, %cos: !x, %sin: !x) -> !x {
  %a = xopt.view %x at <d0 * 8 + d1 * 2> : !x to !half
  %b = xopt.view %x at <d0 * 8 + d1 * 2 + 1> : !x to !half
  %negated = arith.negf %b : !half
  %pairs = tensor.concat dim(2) %negated, %a : (!half, !half) -> tensor<3x4x2xf16>
  %rotated = xopt.view %pairs at <d0 * 8 + d1> : tensor<3x4x2xf16> to !x
  %even = arith.mulf %x, %cos : !x
  %odd = arith.mulf %rotated, %sin : !x
  %y = arith.addf %even, %odd : !x
  return %y : !x
}

// -----

!x = tensor<8xf32>

// CHECK-LABEL: @gated
// CHECK: xopt.silu_and_mul %arg0, %arg1
// CHECK-NEXT: return
func.func @gated(%gate: !x, %up: !x) -> !x {
  %negated = arith.negf %gate : !x
  %decay = math.exp %negated : !x
  %one = xopt.splat 1.0 : f32 to !x
  %divisor = arith.addf %decay, %one : !x
  %silu = arith.divf %gate, %divisor : !x
  %y = arith.mulf %up, %silu : !x
  return %y : !x
}

// -----

!q = tensor<2x1x16xf32>
!k = tensor<2x9x16xf32>
!scores = tensor<2x1x9xf32>
!row = tensor<2x1xf32>

// CHECK-LABEL: @attention
// CHECK-NOT: xopt.matmul
// CHECK: xopt.attention {{.*}} scale 2.500000e-01
// CHECK-NOT: xopt.matmul
func.func @attention(%q: !q, %k: !k, %v: !k) -> !q {
  %t = xopt.view %k at <d0 * 144 + d1 + d2 * 16> : !k to tensor<2x16x9xf32>
  %products = xopt.matmul %q, %t : !q, tensor<2x16x9xf32> to !scores
  %root = xopt.splat 4.0 : f32 to !scores
  %scores = arith.divf %products, %root : !scores
  %max = xopt.reduce max %scores : !scores to !row
  %maxes = xopt.view %max at <d0> : !row to !scores
  %shifted = arith.subf %scores, %maxes : !scores
  %exp = math.exp %shifted : !scores
  %sum = xopt.reduce sum %exp : !scores to !row
  %sums = xopt.view %sum at <d0> : !row to !scores
  %weights = arith.divf %exp, %sums : !scores
  %y = xopt.matmul %weights, %v : !scores, !k to !q
  return %y : !q
}
