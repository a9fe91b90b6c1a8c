// RUN: xopt %s --xopt-pipeline | FileCheck %s
// RUN: xopt %s --emit=ptx --arch=sm_80 | ptxas - --gpu-name sm_80 --warn-on-spills --warning-as-error -o %t
// RUN: xopt %s --emit=ptx --arch=sm_90a | ptxas - --gpu-name sm_90a --warn-on-spills --warning-as-error -o %t
// RUN: xopt %S/../Inputs/unified-attention.mlir --emit=ptx | ptxas - --gpu-name sm_90a --warn-on-spills --warning-as-error -o %t

// A masked key is not loaded.
// CHECK: gpu.func @attention_0
// CHECK-SAME: plan.blocks = #xopt.expr<s0 * 32>
// CHECK: scf.for
// CHECK: scf.if
// CHECK: llvm.load {{.*}} -> vector<8xbf16>
// CHECK: math.exp

!q = tensor<?x32x1x128xbf16, #xopt.sizes<s0>>
!k = tensor<?x8x?x128xbf16, #xopt.sizes<s0, s1>>
!bias = tensor<?x32x1x?xbf16, #xopt.sizes<s0, s1>>

func.func @main(%q: !q, %k: !k, %v: !k, %bias: !bias) -> !q {
  %y = xopt.attention safe %q, %k, %v bias(%bias : !bias) scale 0.125 : !q, !k
  return %y : !q
}
