// RUN: xopt %s | xopt | FileCheck %s
// RUN: xopt %s --mlir-print-op-generic | xopt --emit-bytecode | xopt | FileCheck %s

!rows = tensor<?x8xf32, #xopt.sizes<s0>>

// CHECK-LABEL: @primitives
// CHECK-SAME: tensor<?x8xf32, #xopt.sizes<s0>> {xopt.name = "x", xopt.strides = #xopt.exprs<s1, 1>, xopt.unaligned}
func.func @primitives(%x: !rows {xopt.name = "x", xopt.strides = #xopt.exprs<s1, 1>, xopt.unaligned},
                      %ids: tensor<3x8xi64>, %w: tensor<8x4xf32>) {
  // CHECK: xopt.empty : tensor<?xi1, #xopt.sizes<s0 * 2>>
  %0 = xopt.empty : tensor<?xi1, #xopt.sizes<s0 + s0>>
  // CHECK: xopt.splat 1.500000e+00 : bf16 to tensor<2xbf16>
  %1 = xopt.splat 1.5 : bf16 to tensor<2xbf16>
  // CHECK: xopt.iota <d0 * 2 + s0> : tensor<8xi64>
  %2 = xopt.iota <d0 * 2 + s0> : tensor<8xi64>
  // CHECK: xopt.view %arg0 at <d0 + d1 * 8> : {{.*}} to tensor<8x?xf32, #xopt.sizes<s0>>
  %3 = xopt.view %x at <d0 + d1 * 8> : !rows to tensor<8x?xf32, #xopt.sizes<s0>>
  // CHECK: %[[ROWS:.*]] = xopt.gather %arg0[%arg1] below <s0> at <d1 + d2 * 8>
  %4 = xopt.gather %x[%ids] below <s0> at <d2 * 8 + d1> : !rows[tensor<3x8xi64>] to tensor<3x8xf32>
  // CHECK: xopt.scatter %[[ROWS]] into %arg0[%arg1] below <s0> at <d1 + d2 * 8> skip_negative
  %5 = xopt.scatter %4 into %x[%ids] below <s0> at <d2 * 8 + d1> skip_negative
      : tensor<3x8xf32> into !rows[tensor<3x8xi64>]
  // CHECK: xopt.scatter %[[ROWS]] into %arg0 at <d0 * 8 + d1 + 16>
  %6 = xopt.scatter %4 into %x at <d0 * 8 + d1 + 16> : tensor<3x8xf32> into !rows
  // CHECK: xopt.copy %arg2 strides <1, 8> because "asked" : tensor<8x4xf32>
  %7 = xopt.copy %w strides <1, 8> because "asked" : tensor<8x4xf32>
  // CHECK: xopt.reduce max %arg2 : tensor<8x4xf32> to tensor<8xf32>
  %8 = xopt.reduce max %w : tensor<8x4xf32> to tensor<8xf32>
  // CHECK: xopt.matmul %[[ROWS]], %arg2 : tensor<3x8xf32>, tensor<8x4xf32> to tensor<3x4xf32>
  %9 = xopt.matmul %4, %w : tensor<3x8xf32>, tensor<8x4xf32> to tensor<3x4xf32>
  // CHECK: xopt.reinterpret %arg2 : tensor<8x4xf32> to tensor<8x16xui8>
  %10 = xopt.reinterpret %w : tensor<8x4xf32> to tensor<8x16xui8>
  return
}

// CHECK-LABEL: @model
func.func @model(%x: !rows, %y: !rows, %w: tensor<8xf32>) {
  // CHECK: xopt.rms_norm %arg0 weight(%arg2 : tensor<8xf32>) epsilon 5.000000e-01 into %arg1
  %0 = xopt.rms_norm %x weight(%w : tensor<8xf32>) epsilon 0.5 into %y : !rows into !rows
  // CHECK: xopt.fused_add_rms_norm %arg0, %arg1 epsilon 5.000000e-01
  %1:2 = xopt.fused_add_rms_norm %x, %y epsilon 0.5 : !rows
  // CHECK: xopt.rotary_embedding interleaved %arg0 cos %arg1 sin %arg1
  %2 = xopt.rotary_embedding interleaved %x cos %y sin %y : !rows
  // CHECK: xopt.silu_and_mul %arg0, %arg1 into %arg0
  %3 = xopt.silu_and_mul %x, %y into %x : !rows
  return
}

// CHECK-LABEL: @attention
func.func @attention(%q: tensor<1x4x1x16xf16>, %k: tensor<1x2x9x16xf16>, %bias: tensor<1x4x1x9xf32>) {
  // CHECK: xopt.attention safe %arg0, %arg1, %arg1 bias(%arg2 : tensor<1x4x1x9xf32>) scale 2.500000e-01 softcap 3.000000e+01
  %0 = xopt.attention safe %q, %k, %k bias(%bias : tensor<1x4x1x9xf32>) scale 0.25 softcap 30.0
      : tensor<1x4x1x16xf16>, tensor<1x2x9x16xf16>
  return
}

// CHECK-LABEL: @ranges
func.func @ranges(%q: tensor<1x4x1x16xf16>, %k: tensor<1x2x9x16xf16>, %v: tensor<1x2x9x8xf16>,
                  %bias: tensor<1x4x1x9xf16>, %end: tensor<1x4x1xi64>, %biased: tensor<1x4x1xi1>) -> tensor<1x4x1x8xf16> {
  // CHECK: rounds keys(%arg4, %arg4 : tensor<1x4x1xi64>) biased(%arg5 : tensor<1x4x1xi1>) {{.*}}, tensor<1x2x9x16xf16>, tensor<1x2x9x8xf16>
  %0 = xopt.attention %q, %k, %v bias(%bias : tensor<1x4x1x9xf16>) rounds
      keys(%end, %end : tensor<1x4x1xi64>) biased(%biased : tensor<1x4x1xi1>) scale 0.25
      : tensor<1x4x1x16xf16>, tensor<1x2x9x16xf16>, tensor<1x2x9x8xf16>
  return %0 : tensor<1x4x1x8xf16>
}

// CHECK-LABEL: @ragged_attention
func.func @ragged_attention(%q: tensor<5x4x16xf16>, %k: tensor<5x2x16xf16>, %starts: tensor<3xi32>, %lens: tensor<2xi32>) {
  // CHECK: xopt.ragged_attention %arg0, %arg1, %arg1 starts(%arg2) lengths(%arg3) scale 5.000000e-01 window 8
  %0 = xopt.ragged_attention %q, %k, %k starts(%starts) lengths(%lens) scale 0.5 window 8
      : tensor<5x4x16xf16>, tensor<5x2x16xf16>, tensor<3xi32>, tensor<2xi32>
  return
}

// CHECK-LABEL: @unified_attention
func.func @unified_attention(%q: tensor<5x4x16xf16>, %k: tensor<5x2x16xf16>, %cache: tensor<9x16x2x16xf16>,
                             %slots: tensor<5xi64>, %table: tensor<2x3xi32>, %starts: tensor<3xi32>, %lens: tensor<2xi32>) {
  // CHECK: xopt.unified_attention %arg0, %arg1, %arg1 caches(%arg2, %arg2) slots(%arg3) pages(%arg4) starts(%arg5) lengths(%arg6) scale 5.000000e-01 window 128
  %0:3 = xopt.unified_attention %q, %k, %k caches(%cache, %cache)
      slots(%slots) pages(%table) starts(%starts) lengths(%lens) window 128 scale 0.5
      : tensor<5x4x16xf16>, tensor<5x2x16xf16>, tensor<9x16x2x16xf16>,
        tensor<5xi64>, tensor<2x3xi32>, tensor<3xi32>, tensor<2xi32>
  return
}

// CHECK-LABEL: @steps
func.func @steps(%x: tensor<8xf32>, %state: !xopt.object) {
  // CHECK: xopt.call "my \22op\22" id 3 (%arg0, %arg1) ties [-1, 0] because "unknown"
  %0:2 = xopt.call "my \"op\"" id 3 (%x, %state) ties [-1, 0] because "unknown"
      : (tensor<8xf32>, !xopt.object) -> (!xopt.object, tensor<8xf32>)
  // CHECK: {windows = [#xopt.window<0 [4] at d0 * 2>]}
  %2 = xopt.call "op" id 4 (%x) ties [0] {windows = [#xopt.window<0 [4] at d0 * 2>]}
      : (tensor<8xf32>) -> tensor<8xf32>
  // CHECK: xopt.fusion(%arg0) ties [0]
  // CHECK: xopt.yield %{{.*}} : tensor<8xf32>
  %1 = xopt.fusion(%x) ties [0] : (tensor<8xf32>) -> tensor<8xf32> {
  ^bb0(%a: tensor<8xf32>):
    %b = math.exp %a : tensor<8xf32>
    xopt.yield %b : tensor<8xf32>
  }
  return
}

// CHECK-LABEL: @functions
func.func @functions(%x: tensor<4x8xf64>, %seed: tensor<i64>) {
  // CHECK: xopt.scan product %arg0 : tensor<4x8xf64>
  %0 = xopt.scan product %x : tensor<4x8xf64>
  // CHECK: xopt.special lgamma %arg0 : (tensor<4x8xf64>) -> tensor<4x8xf64>
  %1 = xopt.special lgamma %x : (tensor<4x8xf64>) -> tensor<4x8xf64>
  // CHECK: xopt.random_bits %arg1 : tensor<i64> to tensor<4x8xi32>
  %2 = xopt.random_bits %seed : tensor<i64> to tensor<4x8xi32>
  return
}
