// RUN: xopt %s --split-input-file --verify-diagnostics

func.func @f() {
  // expected-error @+1 {{expected 2 strides, found 1}}
  %0 = plan.alloc : !plan.buffer<f32[8, 8] strides [1]>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{unsupported element type 'f80'}}
  %0 = plan.alloc : !plan.buffer<f80[8] strides [1]>
  return
}

// -----

func.func @f(%x: !plan.buffer<f32[8] strides [1]>) {
  // expected-error @+1 {{names @missing, which does not exist}}
  plan.launch @missing() into (%x) : () -> !plan.buffer<f32[8] strides [1]>
  return
}
