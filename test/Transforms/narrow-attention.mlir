// RUN: xopt %s --split-input-file --xopt-narrow-attention | FileCheck %s

!q = tensor<1x4x1x16xf32>
!k = tensor<1x2x512x16xf32>
!repeated = tensor<1x4x512x16xf32>
!ints = tensor<1x4x1x512xi64>
!bias = tensor<1x4x1x512xf32>

// CHECK-LABEL: @causal
// CHECK-NOT: xopt.reduce
// CHECK: xopt.attention %arg0, %arg1, %arg1 keys({{.*}} : tensor<1x4x1xi64>) scale
func.func @causal(%q: !q, %k: !k, %position: tensor<i64>) -> !q {
  %repeated = xopt.view %k at <(d1 floordiv 2) * 8192 + d2 * 16 + d3> : !k to !repeated
  %keys = xopt.iota <d3> : !ints
  %positions = xopt.view %position at <0> : tensor<i64> to !ints
  %seen = arith.cmpi sle, %keys, %positions : !ints
  %zeros = xopt.splat 0.0 : f32 to !bias
  %hidden = xopt.splat 0xFF800000 : f32 to !bias
  %bias = arith.select %seen, %zeros, %hidden : tensor<1x4x1x512xi1>, !bias
  %y = xopt.attention %q, %repeated, %repeated bias(%bias : !bias) scale 1.0 : !q, !repeated
  return %y : !q
}

// -----

!q = tensor<1x4x1x16xf32>
!k = tensor<1x2x512x16xf32>
!bias = tensor<1x4x1x512xf32>

// The reductions see the mask once, and not once for each head or layer.
// CHECK-LABEL: @input
// CHECK-COUNT-4: xopt.reduce {{.*}} : tensor<1x1x1x512x
// CHECK-NOT: xopt.reduce
// CHECK: xopt.attention {{.*}} [[MASK:bias\(.*\) keys\(.*\) biased\(.*\)]] scale
// CHECK-NEXT: xopt.attention {{.*}} [[MASK]] scale
func.func @input(%q: !q, %k: !k, %mask: tensor<512xf32>) -> !q {
  %bias = xopt.view %mask at <d3> : tensor<512xf32> to !bias
  %0 = xopt.attention %q, %k, %k bias(%bias : !bias) scale 1.0 : !q, !k
  %1 = xopt.attention %0, %k, %k bias(%bias : !bias) scale 1.0 : !q, !k
  return %1 : !q
}
