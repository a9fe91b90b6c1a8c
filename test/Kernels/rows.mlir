// RUN: xopt %s --xopt-pipeline | FileCheck %s
// RUN: xopt %s --emit=ptx --arch=sm_80 | ptxas - --gpu-name sm_80 --warn-on-spills --warning-as-error -o %t
// RUN: xopt %s --emit=ptx --arch=sm_90a | ptxas - --gpu-name sm_90a --warn-on-spills --warning-as-error -o %t

// The row is loaded once, and stays in registers.
// CHECK: gpu.func @rows_rms_norm_0
// CHECK-COUNT-8: llvm.load {{.*}} : !llvm.ptr<1> -> vector<8xbf16>
// CHECK: gpu.shuffle xor
// CHECK: gpu.barrier
// CHECK-NOT: llvm.load {{.*}} : !llvm.ptr<1>
// CHECK: gpu.return

!x = tensor<?x4096xbf16, #xopt.sizes<s0>>

func.func @main(%x: !x, %residual: !x) -> (!x {xopt.updates = 0}, !x {xopt.updates = 1}) {
  %0:2 = xopt.fused_add_rms_norm %x, %residual epsilon 1.0e-5 : !x
  return %0#0, %0#1 : !x, !x
}
