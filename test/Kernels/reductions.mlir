// RUN: xopt %s --split-input-file --xopt-pipeline | FileCheck %s

// Blocks share one long row, each thread with four loads in flight.
// CHECK-LABEL: func.func @all
// CHECK: plan.clear
// CHECK-COUNT-1: plan.launch
// CHECK-NOT: plan.launch
// CHECK: gpu.func @rows_0
// CHECK-SAME: plan.blocks = #xopt.expr<39{{[0-9]}}>
// CHECK: scf.for
// CHECK-COUNT-4: llvm.load {{.*}} : !llvm.ptr<1> -> vector<4xf32>
// CHECK: atom.acq_rel.gpu.global.inc
// CHECK-NOT: atom.
func.func @all(%x: tensor<268435456xf32>) -> tensor<f32> {
  %y = xopt.reduce sum %x : tensor<268435456xf32> to tensor<f32>
  return %y : tensor<f32>
}

// -----

// A thread sums four adjacent columns.
// CHECK-LABEL: func.func @columns
// CHECK: gpu.func @rows_0
// CHECK: scf.for
// CHECK-COUNT-4: llvm.load {{.*}} : !llvm.ptr<1> -> vector<4xf32>
// CHECK-NOT: llvm.load {{.*}} : !llvm.ptr<1> -> f32
// CHECK: gpu.return
func.func @columns(%x: tensor<8192x4096xf32>) -> tensor<4096xf32> {
  %t = xopt.view %x at <d0 + d1 * 4096> : tensor<8192x4096xf32> to tensor<4096x8192xf32>
  %y = xopt.reduce sum %t : tensor<4096x8192xf32> to tensor<4096xf32>
  return %y : tensor<4096xf32>
}
