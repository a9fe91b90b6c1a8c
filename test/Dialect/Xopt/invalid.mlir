// RUN: xopt %s --split-input-file --verify-diagnostics

func.func @f() {
  // expected-error @+1 {{each ? named by #xopt.sizes}}
  %0 = xopt.empty : tensor<?xf32>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{expected one size for each of the 2 dynamic dimensions, found 1}}
  %0 = xopt.empty : tensor<?x?xf32, #xopt.sizes<s0>>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{expected a size, found d0}}
  %0 = xopt.empty : tensor<?xf32, #xopt.sizes<d0>>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{expected a constant of type 'f32'}}
  %0 = xopt.splat 1 : i32 to tensor<8xf32>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{expected an expression of 1 dims, found d1}}
  %0 = xopt.iota <d1> : tensor<8xi64>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{expected every divisor to be positive}}
  %0 = xopt.iota <d0 floordiv 0> : tensor<8xi64>
  return
}

// -----

func.func @f(%x: tensor<8xf32>) {
  // expected-error @+1 {{reaches position 8 of 8 elements}}
  %0 = xopt.view %x at <d0 + 1> : tensor<8xf32> to tensor<8xf32>
  return
}

// -----

func.func @f(%x: tensor<8xf32>, %i: tensor<3xi64>) {
  // expected-error @+1 {{expected a bound for each of the 1 indices, found 2}}
  %0 = xopt.gather %x[%i] below <8, 8> at <d1> : tensor<8xf32>[tensor<3xi64>] to tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<8xf32>, %i: tensor<8xi64>) {
  // expected-error @+1 {{reaches position 8 of 8 elements}}
  %0 = xopt.scatter %x into %x[%i] below <9> at <d1> : tensor<8xf32> into tensor<8xf32>[tensor<8xi64>]
  return
}

// -----

func.func @f(%x: tensor<8xf32>) {
  // expected-error @+1 {{expected one stride for each dimension}}
  %0 = xopt.copy %x strides <1, 1> : tensor<8xf32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{expected the result to have sizes [4], found [8]}}
  %0 = xopt.reduce sum %x : tensor<4x8xf32> to tensor<8xf32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{expected rhs to have sizes [8, 8], found [4, 8]}}
  %0 = xopt.matmul %x, %x : tensor<4x8xf32>, tensor<4x8xf32> to tensor<4x8xf32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>, %w: tensor<4xf32>) {
  // expected-error @+1 {{expected the weight to have sizes [8], found [4]}}
  %0 = xopt.rms_norm %x weight(%w : tensor<4xf32>) epsilon 0.5 into %x : tensor<4x8xf32> into tensor<4x8xf32>
  return
}

// -----

func.func @f(%x: tensor<4x8xf32>, %w: tensor<8xf16>) {
  // expected-error @+1 {{expected the weight to have the result's element type 'f32', found 'f16'}}
  %0:2 = xopt.fused_add_rms_norm %x, %x weight(%w : tensor<8xf16>) epsilon 0.5 : tensor<4x8xf32>
  return
}

// -----

func.func @f(%x: tensor<7xf32>) {
  // expected-error @+1 {{expected a fixed, even last dimension}}
  %0 = xopt.rotary_embedding %x cos %x sin %x : tensor<7xf32>
  return
}

// -----

func.func @f(%x: tensor<8xi32>) {
  // expected-error @+1 {{operand #0 must be tensor}}
  %0 = xopt.silu_and_mul %x, %x into %x : tensor<8xi32>
  return
}

// -----

func.func @f(%q: tensor<1x1x1x512xf32>) {
  // expected-error @+1 {{expected a fixed head size from 1 to 256, found 512}}
  %0 = xopt.attention %q, %q, %q scale 1.0 : tensor<1x1x1x512xf32>, tensor<1x1x1x512xf32>
  return
}

// -----

func.func @f(%q: tensor<5x4x16xf16>, %k: tensor<5x3x16xf16>, %c: tensor<9x16x2x16xf16>,
             %s: tensor<5xi64>, %t: tensor<2x3xi32>, %b: tensor<3xi32>, %l: tensor<2xi32>) {
  // expected-error @+1 {{expected the 4 heads to be a multiple of the 3 kv heads}}
  %0:3 = xopt.unified_attention %q, %k, %k caches(%c, %c) slots(%s) pages(%t) starts(%b) lengths(%l)
      : tensor<5x4x16xf16>, tensor<5x3x16xf16>, tensor<9x16x2x16xf16>, tensor<5xi64>, tensor<2x3xi32>, tensor<3xi32>, tensor<2xi32>
  return
}

// -----

func.func @f(%q: tensor<5x4x16xf16>, %k: tensor<5x2x16xf16>, %c: tensor<9x16x2x8xf16>,
             %s: tensor<5xi64>, %t: tensor<2x3xi32>, %b: tensor<3xi32>, %l: tensor<2xi32>) {
  // expected-error @+1 {{expected the caches to have sizes [9, 16, 2, 16], found [9, 16, 2, 8]}}
  %0:3 = xopt.unified_attention %q, %k, %k caches(%c, %c) slots(%s) pages(%t) starts(%b) lengths(%l)
      : tensor<5x4x16xf16>, tensor<5x2x16xf16>, tensor<9x16x2x8xf16>, tensor<5xi64>, tensor<2x3xi32>, tensor<3xi32>, tensor<2xi32>
  return
}

// -----

func.func @f(%q: tensor<5x4x16xf16>, %k: tensor<5x2x16xf16>, %c: tensor<9x16x2x16xf16>,
             %s: tensor<5xi64>, %t: tensor<2x3xi32>, %b: tensor<2xi32>, %l: tensor<2xi32>) {
  // expected-error @+1 {{expected query_start_loc to have sizes [3], found [2]}}
  %0:3 = xopt.unified_attention %q, %k, %k caches(%c, %c) slots(%s) pages(%t) starts(%b) lengths(%l)
      : tensor<5x4x16xf16>, tensor<5x2x16xf16>, tensor<9x16x2x16xf16>, tensor<5xi64>, tensor<2x3xi32>, tensor<2xi32>, tensor<2xi32>
  return
}

// -----

func.func @f(%x: tensor<8xf32>) {
  // expected-error @+1 {{ties a result to operand 1, but has 1}}
  %0 = xopt.call "f" id 0 (%x) ties [1] : (tensor<8xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @f(%x: tensor<8xf32>) {
  // expected-error @+1 {{expected result 0 to be a tensor of its tied operand's type}}
  %0 = xopt.call "f" id 0 (%x) ties [0] : (tensor<8xf32>) -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%x: tensor<8xf32>) {
  // expected-error @+1 {{ties two results to operand 0}}
  %0:2 = xopt.call "f" id 0 (%x) ties [0, 0] : (tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>)
  return
}

// -----

func.func @f(%x: tensor<8xf32>) {
  // expected-error @+1 {{expected the body to yield the results' types}}
  %0 = xopt.fusion(%x) : (tensor<8xf32>) -> tensor<4x8xf32> {
  ^bb0(%a: tensor<8xf32>):
    xopt.yield %a : tensor<8xf32>
  }
  return
}

// -----

// expected-error @+1 {{argument 0 cannot have "xopt.symbol" = 0}}
func.func private @f(tensor<8xf32> {xopt.symbol = 0})

// -----

// expected-error @+1 {{result 0 cannot have "xopt.updates" = 1}}
func.func private @f(tensor<8xf32>) -> (tensor<8xf32> {xopt.updates = 1})

// -----

func.func @f(%x: tensor<6xui8>) {
  // expected-error @+1 {{expected the last dimension to hold a multiple of 4 bytes}}
  %0 = xopt.reinterpret %x : tensor<6xui8> to tensor<1xf32>
  return
}

// -----

func.func @f(%x: tensor<8xf32>) {
  // expected-error @+1 {{has a window of result 0, which is not tied}}
  %0 = xopt.call "f" id 0 (%x) {windows = [#xopt.window<0 [4] at d0>]} : (tensor<8xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @f(%q: tensor<1x1x2x8xf32>, %end: tensor<1x1x1xi64>) {
  // expected-error @+1 {{expected begin to have sizes [1, 1, 2], found [1, 1, 1]}}
  %0 = xopt.attention %q, %q, %q keys(%end, %end : tensor<1x1x1xi64>) scale 1.0 : tensor<1x1x2x8xf32>, tensor<1x1x2x8xf32>
  return
}

// -----

func.func @f(%q: tensor<1x1x2x8xf32>) {
  // expected-error @+1 {{expected a bias with 'biased' or 'rounds'}}
  %0 = xopt.attention %q, %q, %q rounds scale 1.0 : tensor<1x1x2x8xf32>, tensor<1x1x2x8xf32>
  return
}

// -----

func.func @f(%q: tensor<5x4x16xf16>, %k: tensor<4x2x16xf16>, %b: tensor<3xi32>, %l: tensor<2xi32>) {
  // expected-error @+1 {{expected the key to have sizes [5, 2, 16], found [4, 2, 16]}}
  %0 = xopt.ragged_attention %q, %k, %k starts(%b) lengths(%l) scale 1.0
      : tensor<5x4x16xf16>, tensor<4x2x16xf16>, tensor<3xi32>, tensor<2xi32>
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{expected the input to have a dimension}}
  %0 = xopt.scan sum %x : tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<8xf32>) {
  // expected-error @+1 {{expected 2 operands of the result's type}}
  %0 = xopt.special hypot %x : (tensor<8xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @f(%seed: tensor<2xi64>) {
  // expected-error @+1 {{expected the seed to have rank 0}}
  %0 = xopt.random_bits %seed : tensor<2xi64> to tensor<8xi32>
  return
}
