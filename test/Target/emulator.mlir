// RUN: not xopt %s --xopt-lower-to-nvvm --emit=bundle --emulate -o %t 2>&1 | FileCheck %s

// CHECK: error: the emulator does not know 'nanosleep.u32'

func.func @main() {
  return
}

gpu.module @kernels {
  gpu.func @kernel() kernel {
    llvm.inline_asm has_side_effects "nanosleep.u32 1;", "" : () -> ()
    gpu.return
  }
}
