// RUN: xopt %s --xopt-pipeline | FileCheck %s
// RUN: xopt %s --emit=ptx | FileCheck %s --check-prefix=PTX --implicit-check-not=fma.
// RUN: xopt %s --emit=ptx --arch=sm_80 | ptxas - --gpu-name sm_80 --warn-on-spills --warning-as-error -o %t
// RUN: xopt %s --emit=ptx --arch=sm_90a | ptxas - --gpu-name sm_90a --warn-on-spills --warning-as-error -o %t

// CHECK: plan.launch @kernels::@map_0
// CHECK: gpu.func @map_0({{.*}}) kernel
// CHECK-SAME: plan.blocks = #xopt.expr<s0 * 2>, plan.overlaps, plan.scalars = #xopt.exprs<>
// CHECK: llvm.load {{.*}} -> vector<8xbf16>

// PTX: ld.global.{{v4.b32|v2.b64}}
// PTX: st.global.{{v4.b32|v2.b64}}

!x = tensor<?x4096xbf16, #xopt.sizes<s0>>

func.func @main(%x: !x, %bias: tensor<4096xbf16>) -> !x {
  %biases = xopt.view %bias at <d1> : tensor<4096xbf16> to !x
  %squares = arith.mulf %x, %x : !x
  %y = arith.addf %squares, %biases : !x
  return %y : !x
}
