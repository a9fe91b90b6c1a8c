// DEFINE: %{assemble} = ptxas - --warn-on-spills --warning-as-error -o %t
// RUN: xopt %s --xopt-pipeline | FileCheck %s
// RUN: xopt %s --emit=ptx --arch=sm_80 | %{assemble} --gpu-name sm_80
// RUN: xopt %s --emit=ptx --arch=sm_90a | %{assemble} --gpu-name sm_90a
// RUN: sed s/x1x/x512x/ %s | xopt --emit=ptx | %{assemble} --gpu-name sm_90a
// RUN: sed s/x1x/x512x/ %s | xopt --xopt-pipeline=attention-wgmma --emit=ptx | ptxas - -o %t --gpu-name sm_90a

// One block for each kv head of each request, and some for the parts of long ones.
// CHECK: gpu.func @attention_
// CHECK-SAME: plan.blocks = #xopt.expr<s0 * 8 + 264>
// CHECK-SAME: plan.threads = 128
// CHECK: nvvm.mma.sync

!q = tensor<?x32x1x128xbf16, #xopt.sizes<s0>>
!k = tensor<?x8x?x128xbf16, #xopt.sizes<s0, s1>>
!bias = tensor<?x32x1x?xbf16, #xopt.sizes<s0, s1>>

func.func @main(%q: !q, %k: !k, %v: !k, %bias: !bias) -> !q {
  %y = xopt.attention safe %q, %k, %v bias(%bias : !bias) scale 0.125 : !q, !k
  return %y : !q
}
