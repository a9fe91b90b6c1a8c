// RUN: xopt %s --xopt-lower-to-nvvm | FileCheck %s

// CHECK: llvm.func @kernel({{.*}}nvvm.kernel
// CHECK: nvvm.read.ptx.sreg.tid.x
// CHECK: llvm.cond_br
// CHECK: llvm.call @__nv_expf
// CHECK: llvm.store
gpu.module @kernels {
  gpu.func @kernel(%x: f32, %wanted: i1, %out: !llvm.ptr<1>) kernel {
    %thread = gpu.thread_id x
    scf.if %wanted {
      %y = math.exp %x : f32
      llvm.store %y, %out : f32, !llvm.ptr<1>
    }
    gpu.return
  }
}
