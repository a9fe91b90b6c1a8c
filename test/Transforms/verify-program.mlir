// RUN: xopt %s --xopt-verify-program --split-input-file --verify-diagnostics

// expected-error @+1 {{expected the module to hold exactly one func.func}}
module {}

// -----

// expected-error @+1 {{expected a body of one block}}
func.func private @f()

// -----

// expected-error @+1 {{expected argument 0 to be a supported tensor}}
func.func @f(%x: tensor<8xf80>) { return }

// -----

// expected-error @+1 {{uses s0, to which no argument gives a value}}
func.func @f(%x: tensor<?xf32, #xopt.sizes<s0 * 2>>) { return }

// -----

func.func @f() {
  // expected-error @+1 {{is not supported in an xopt program}}
  %0 = arith.constant 1 : i32
  return
}

// -----

func.func @f(%x: tensor<8xf32>) {
  // expected-error @+1 {{expected tensors of a supported element type}}
  %0 = arith.extf %x : tensor<8xf32> to tensor<8xf80>
  return
}

// -----

func.func @f(%x: tensor<?xf32, #xopt.sizes<s0>>) {
  // expected-error @+1 {{expected the result to be s0 * 2 long}}
  %0 = tensor.concat dim(0) %x, %x
      : (tensor<?xf32, #xopt.sizes<s0>>, tensor<?xf32, #xopt.sizes<s0>>) -> tensor<?xf32, #xopt.sizes<s0>>
  return
}

// -----

// expected-error @+1 {{updates argument 0, whose elements overlap}}
func.func @f(%x: tensor<8xf32> {xopt.strides = #xopt.exprs<0>}) -> (tensor<8xf32> {xopt.updates = 0}) {
  return %x : tensor<8xf32>
}

// -----

func.func @f(%x: tensor<8xf32> {xopt.unaligned}) {
  // expected-error @+1 {{has 'xopt.layouts' that its operands do not give}}
  %0 = xopt.call "f" id 0 (%x) ties [0] {xopt.layouts = [{}]} : (tensor<8xf32>) -> tensor<8xf32>
  return
}
