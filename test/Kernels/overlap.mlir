// RUN: xopt %s --xopt-pipeline | FileCheck %s
// RUN: xopt %s --emit=ptx --arch=sm_80 | not grep griddepcontrol
// RUN: xopt %s --xopt-pipeline=overlap=0 | not grep griddepcontrol

// Weights that the call only reads are loaded before the wait.
// CHECK-LABEL: gpu.func @matvec_0
// CHECK: griddepcontrol.launch_dependents
// CHECK-NOT: {{llvm.load|llvm.store|griddepcontrol.wait}}
// CHECK: ld.global
// CHECK-NOT: llvm.store
// CHECK: griddepcontrol.wait

// CHECK-LABEL: gpu.func @map_1
// CHECK-NOT: {{llvm.load|llvm.store}}
// CHECK: griddepcontrol.wait

// Those that an earlier launch writes are not, though they are an argument.
// CHECK-LABEL: gpu.func @matvec_2
// CHECK-NOT: {{ld.global|llvm.load|llvm.store}}
// CHECK: griddepcontrol.wait
// CHECK: ld.global

!x = tensor<1x64xf32>
!w = tensor<64x64xf32>

func.func @main(%x: !x, %fixed: !w, %changed: !w) -> (!x, !w {xopt.updates = 2}) {
  %fixedT = xopt.view %fixed at <d0 + d1 * 64> : !w to !w
  %y = xopt.matmul %x, %fixedT : !x, !w to !x
  %rows = xopt.view %y at <d1> : !x to !w
  %new = arith.addf %changed, %rows : !w
  %newT = xopt.view %new at <d0 + d1 * 64> : !w to !w
  %z = xopt.matmul %y, %newT : !x, !w to !x
  %e = math.exp %z : !x
  return %e, %new : !x, !w
}
