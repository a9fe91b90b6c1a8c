// RUN: xopt %s --xopt-pipeline | FileCheck %s
// RUN: xopt %s --emit=ptx --arch=sm_90a | ptxas - --gpu-name sm_90a --warn-on-spills --warning-as-error -o %t

// Every access is 16 bytes wide, on both sides.
// CHECK: gpu.func @map_0
// CHECK-COUNT-8: llvm.load {{.*}} -> vector<8xbf16>
// CHECK-NOT: llvm.load
// CHECK-COUNT-8: llvm.store {{.*}} : vector<8xbf16>
// CHECK-NOT: llvm.store

func.func @main(%x: tensor<8192x4096xbf16>) -> tensor<4096x8192xbf16> {
  %t = xopt.view %x at <d0 + d1 * 4096> : tensor<8192x4096xbf16> to tensor<4096x8192xbf16>
  return %t : tensor<4096x8192xbf16>
}
