// RUN: xopt %s --emit=ptx --arch=sm_80 | ptxas - --gpu-name sm_80 --warn-on-spills --warning-as-error -o %t
// RUN: xopt %s --emit=ptx | FileCheck %s

// libdevice has every function that these need.
// CHECK-NOT: .extern .func
// CHECK: .entry

func.func @main(%x: tensor<800xi8>, %y: tensor<800xi8>, %z: tensor<800xf64>,
                %h: tensor<800xbf16>, %s: tensor<i64>)
    -> (tensor<800xi8>, tensor<800xf64>, tensor<800xbf16>, tensor<800xi32>, tensor<f64>) {
  %0 = math.ipowi %x, %y : tensor<800xi8>
  %1 = xopt.special erfinv %z : (tensor<800xf64>) -> tensor<800xf64>
  %a = xopt.special lgamma %1 : (tensor<800xf64>) -> tensor<800xf64>
  %b = math.rsqrt %a : tensor<800xf64>
  %c = math.fma %b, %a, %z : tensor<800xf64>
  %d = arith.maxnumf %c, %z : tensor<800xf64>
  %e = arith.remf %d, %z : tensor<800xf64>
  %2 = xopt.special hypot %h, %h : (tensor<800xbf16>, tensor<800xbf16>) -> tensor<800xbf16>
  %3 = xopt.random_bits %s : tensor<i64> to tensor<800xi32>
  %4 = xopt.reduce max %e : tensor<800xf64> to tensor<f64>
  return %0, %e, %2, %3, %4 : tensor<800xi8>, tensor<800xf64>, tensor<800xbf16>, tensor<800xi32>, tensor<f64>
}
