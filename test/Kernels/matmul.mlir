// RUN: xopt %s --emit=cubin -o %t && nvdisasm %t | FileCheck %s --implicit-check-not=I2F
// RUN: xopt %s --emit=ptx --arch=sm_80 | ptxas - --gpu-name sm_80 --warn-on-spills --warning-as-error -o %t
// RUN: xopt %s --emit=ptx --arch=sm_90a | ptxas - --gpu-name sm_90a --warn-on-spills --warning-as-error -o %t
// RUN: sed s/bf16/f32/g %s | xopt --emit=ptx | ptxas - --gpu-name sm_90a --warn-on-spills --warning-as-error -o %t
// RUN: xopt %s --xopt-pipeline | FileCheck %s --check-prefix=BLOCKS

// Two steps of weights are on their way before the wait, and more go to the L2 cache.
// CHECK-LABEL: .text.matmul_0:
// CHECK: PREEXIT
// CHECK-NOT: ACQBULK
// CHECK-COUNT-16: LDGSTS.E.BYPASS.128
// CHECK-NOT: ACQBULK
// CHECK: CCTL.E.PF2
// CHECK: ACQBULK
// CHECK: HMMA.16816.F32.BF16

// So few columns fill the chip only with their terms split.
// BLOCKS: plan.blocks = #xopt.expr<128>
// BLOCKS: atom.acq_rel

!x = tensor<32x8192xbf16>
!y = tensor<32x2048xbf16>
!w = tensor<2048x8192xbf16>

func.func @main(%x: !x, %bytes: tensor<2048x8192xi8>, %residual: !y) -> !y {
  %w = arith.sitofp %bytes : tensor<2048x8192xi8> to !w
  %t = xopt.view %w at <d0 + d1 * 8192> : !w to tensor<8192x2048xbf16>
  %product = xopt.matmul %x, %t : !x, tensor<8192x2048xbf16> to !y
  %y = arith.addf %residual, %product : !y
  return %y : !y
}
