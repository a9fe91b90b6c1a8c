// DEFINE: %{assemble} = ptxas - --warn-on-spills --warning-as-error -o %t
// RUN: xopt %s --xopt-pipeline | FileCheck %s
// RUN: xopt %s --emit=ptx --arch=sm_80 | %{assemble} --gpu-name sm_80
// RUN: xopt %s --emit=ptx --arch=sm_90a | %{assemble} --gpu-name sm_90a
// RUN: sed s/x128x/x64x/ %s | xopt --emit=ptx | %{assemble} --gpu-name sm_90a
// RUN: sed s/x128x/x256x/ %s | xopt --emit=ptx | %{assemble} --gpu-name sm_90a
// RUN: sed s/bf16/f32/ %s | xopt --emit=ptx | %{assemble} --gpu-name sm_90a

// RUN: xopt %s --xopt-pipeline=attention-wgmma --emit=ptx -o %t.ptx
// RUN: FileCheck %s --check-prefix=PTX < %t.ptx
// RUN: %{assemble} --gpu-name sm_90a -v < %t.ptx 2>&1 | FileCheck %s --check-prefix=PTXAS
// RUN: nvdisasm -c %t | FileCheck %s --check-prefix=SASS

// Both launches share the scratch, which is cleared once.
// CHECK: %[[FLOATS:.*]] = plan.alloc internal : !plan.buffer<f32[
// CHECK-NEXT: %[[COUNTERS:.*]] = plan.alloc internal : !plan.buffer<i32[264]
// CHECK-NEXT: plan.clear %[[COUNTERS]]
// CHECK-NEXT: plan.launch @kernels::@attention_0{{.*}}, %[[FLOATS]], %[[COUNTERS]])
// CHECK-NOT: plan.clear
// CHECK: plan.launch @kernels::@attention_0{{.*}}, %[[FLOATS]], %[[COUNTERS]])

// The grid does not depend on the size of the cache or of the table's rows.
// CHECK: gpu.func @attention_0
// CHECK-SAME: plan.blocks = #xopt.expr<s2 * 8 + (s0 floordiv 32) * 8 + 280>
// CHECK: nvvm.cp.async.shared.global
// CHECK: nvvm.ldmatrix
// CHECK: nvvm.mma.sync
// CHECK: atom.acq_rel.gpu.global.inc

// PTX: .param .align 64 .b8 attention_0_param_9[128]
// PTX-NOT: .local
// PTX: cp.async.bulk.tensor.4d

// PTXAS-NOT: Performance Loss
// PTXAS: Used {{.*}} registers

// The softmax of one step runs while the output of the last is multiplied.
// SASS: WARPGROUP.DEPBAR.LE gsb0, 0x1
// SASS-NOT: WARPGROUP.DEPBAR
// SASS: MUFU.EX2
// SASS-COUNT-63: MUFU.EX2
// SASS: WARPGROUP.DEPBAR.LE gsb0, 0x0
// SASS-NOT: WARPGROUP.DEPBAR
// SASS: F2FP

!q = tensor<?x32x128xbf16, #xopt.sizes<s0>>
!cache = tensor<?x16x8x128xbf16, #xopt.sizes<s1>>
!table = tensor<?x?xi32, #xopt.sizes<s2, s3>>
!starts = tensor<?xi32, #xopt.sizes<s2 + 1>>
!lengths = tensor<?xi32, #xopt.sizes<s2>>

func.func @main(%q: !q, %k: !cache, %v: !cache, %table: !table, %starts: !starts, %lengths: !lengths) -> !q {
  %0 = xopt.ragged_attention %q, %k, %v pages(%table : !table) starts(%starts) lengths(%lengths) scale 0.125 : !q, !cache, !starts, !lengths
  %1 = xopt.ragged_attention %0, %k, %v pages(%table : !table) starts(%starts) lengths(%lengths) scale 0.125 : !q, !cache, !starts, !lengths
  return %1 : !q
}
