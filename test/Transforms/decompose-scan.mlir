// RUN: xopt %s --xopt-decompose | FileCheck %s

// CHECK: %[[TOTALS:.*]] = xopt.reduce sum %{{.*}} : tensor<2x25x4096xf32> to tensor<2x25xf32>
// CHECK: xopt.scan sum %[[TOTALS]]
// CHECK: xopt.scan sum %{{.*}} : tensor<2x25x4096xf32>
// CHECK: xopt.scan product %arg1 : tensor<2x4096xf32>
func.func @f(%long: tensor<2x100000xf32>, %short: tensor<2x4096xf32>)
    -> (tensor<2x100000xf32>, tensor<2x4096xf32>) {
  %0 = xopt.scan sum %long : tensor<2x100000xf32>
  %1 = xopt.scan product %short : tensor<2x4096xf32>
  return %0, %1 : tensor<2x100000xf32>, tensor<2x4096xf32>
}
