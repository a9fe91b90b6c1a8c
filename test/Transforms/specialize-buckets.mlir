// RUN: xopt %s --xopt-specialize-buckets=buckets=1,4,8,16,100,200 | FileCheck %s
// RUN: xopt %s --xopt-pipeline=buckets=1,4,8,16,100,200 | FileCheck %s --check-prefix=PLAN
// RUN: xopt %s --xopt-pipeline=buckets=1,4,8 --emit=ptx | ptxas - --gpu-name sm_90a --warn-on-spills --warning-as-error -o %t
// RUN: not xopt %s --xopt-specialize-buckets=buckets=0 2>&1 | FileCheck %s --check-prefix=BAD

// CHECK: func.func @main({{.*}} attributes {xopt.bucket_symbols = #xopt.exprs<s0>, xopt.buckets = [array<i64: 100>, array<i64: 200>]}
// CHECK-NOT: most_rows
// CHECK: func.func @main_1(%arg0: tensor<1x64xf32>, {{.*}} attributes {xopt.buckets = [array<i64: 1>]}
// CHECK: func.func @main_4(%arg0: tensor<?x64xf32, #xopt.sizes<s0>>, {{.*}} [array<i64: 4>, array<i64: 8>]}
// CHECK: xopt.rms_norm {{.*}} {xopt.most_rows = 64 : i64}
// CHECK: xopt.matmul {{.*}} {xopt.most_rows = 8 : i64}
// CHECK: func.func @main_16(
// CHECK: xopt.matmul {{.*}} {xopt.most_rows = 16 : i64}

// PLAN: func.func @main(
// PLAN: plan.matmul
// PLAN: func.func @main_4(
// PLAN-NEXT: plan.alloc
// PLAN-NEXT: plan.launch @kernels::@matmul_rms_norm
// PLAN-NEXT: return

// BAD: expected at most 256 buckets, of 1 to 2^24

!x = tensor<?x64xf32, #xopt.sizes<s0>>

func.func @main(%x: !x, %w: tensor<64x64xf32>) -> !x {
  %normed = xopt.rms_norm %x epsilon 0.5 into %x : !x into !x
  %t = xopt.view %w at <d0 + d1 * 64> : tensor<64x64xf32> to tensor<64x64xf32>
  %product = xopt.matmul %normed, %t : !x, tensor<64x64xf32> to !x
  %y = math.exp %product : !x
  return %y : !x
}
