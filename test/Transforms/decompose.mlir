// RUN: xopt %s --xopt-decompose | FileCheck %s
// RUN: xopt %S/../Inputs/unified-attention.mlir --xopt-decompose | FileCheck %s --check-prefix=PAGED

// CHECK: %[[SUM:.*]] = arith.addf %arg0, %arg1
// CHECK: %[[NORMED:.*]] = xopt.rms_norm %[[SUM]] epsilon 5.000000e-01 into %arg0
// CHECK: return %[[NORMED]], %[[SUM]]
func.func @f(%x: tensor<4x8xf32>, %residual: tensor<4x8xf32>) -> (tensor<4x8xf32>, tensor<4x8xf32>) {
  %0:2 = xopt.fused_add_rms_norm %x, %residual epsilon 0.5 : tensor<4x8xf32>
  return %0#0, %0#1 : tensor<4x8xf32>, tensor<4x8xf32>
}

// PAGED: %[[KEYS:.*]] = xopt.scatter %arg1 into %arg3{{.*}} skip_negative
// PAGED: %[[VALUES:.*]] = xopt.scatter %arg2 into %arg4{{.*}} skip_negative
// PAGED: xopt.ragged_attention %arg0, %[[KEYS]], %[[VALUES]] pages(%arg6 {{.*}} scale 2.500000e-01 window 6 softcap 2.000000e+00
// PAGED: return %{{.*}}, %[[KEYS]], %[[VALUES]]
