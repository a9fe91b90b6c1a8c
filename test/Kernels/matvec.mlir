// RUN: xopt %s --xopt-pipeline | FileCheck %s
// RUN: xopt %s --emit=cubin -o %t && nvdisasm %t | FileCheck %s --check-prefix=SASS
// RUN: not xopt %s --xopt-pipeline=matvec-threads=48 2>&1 | FileCheck %s --check-prefix=OPTION
// RUN: xopt %s --emit=ptx --arch=sm_80 | ptxas - --gpu-name sm_80 --warn-on-spills --warning-as-error -o %t
// RUN: xopt %s --emit=ptx --arch=sm_90a | ptxas - --gpu-name sm_90a --warn-on-spills --warning-as-error -o %t

// CHECK: gpu.func @matvec_rms_norm_silu_and_mul_0
// CHECK-COUNT-8: ld.global.L1::no_allocate.v4.b32
// CHECK-NEXT: llvm.extractvalue
// CHECK: nvvm.bar.warp.sync
// CHECK: math.rsqrt
// CHECK: gpu.func @matvec_1

// In the machine code too, a thread has eight loads of weights in flight before
// it starts on the norm.
// SASS-LABEL: .text.matvec_rms_norm_silu_and_mul_0:
// SASS-NOT: {{FMUL|FFMA}}
// SASS-COUNT-8: LDG.E.NA.128
// SASS: FMUL
// SASS: MUFU.RSQ

// OPTION: error: expected {{.*}} a power of two

!x = tensor<1x4096xbf16>
!h = tensor<1x14336xbf16>
!up = tensor<14336x4096xbf16>
!down = tensor<4096x14336xbf16>

func.func @main(%x: !x, %norm: tensor<4096xbf16>, %gate: !up, %up: !up, %down: !down) -> !x {
  %n = xopt.rms_norm %x weight(%norm : tensor<4096xbf16>) epsilon 1.0e-5 into %x : !x into !x
  %gateT = xopt.view %gate at <d0 + d1 * 4096> : !up to !down
  %upT = xopt.view %up at <d0 + d1 * 4096> : !up to !down
  %g = xopt.matmul %n, %gateT : !x, !down to !h
  %u = xopt.matmul %n, %upT : !x, !down to !h
  %h = xopt.silu_and_mul %g, %u into %g : !h
  %downT = xopt.view %down at <d0 + d1 * 14336> : !down to !up
  %d = xopt.matmul %h, %downT : !h, !up to !x
  %y = arith.addf %x, %d : !x
  return %y : !x
}
