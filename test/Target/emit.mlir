// RUN: xopt %s --emit=plan | FileCheck %s --check-prefix=PLAN
// RUN: xopt %s --emit=llvm | FileCheck %s --check-prefix=LLVM
// RUN: xopt %s --emit=ptx --arch=sm_86 | FileCheck %s --check-prefix=PTX
// RUN: xopt %s --emit=ptx --arch=sm_120 | FileCheck %s --check-prefix=LATER
// RUN: xopt %s --emit=cubin --arch=sm_80 -o %t.cubin && nvdisasm %t.cubin | FileCheck %s --check-prefix=CUBIN
// RUN: rm -rf %t && xopt %s --emit=bundle --emulate -o %t && ls %t | FileCheck %s --check-prefix=BUNDLE

// PLAN: "kernels":[{"blocks":["/",{{.*}},256],"name":"map_0","overlaps":true,"scalars":{{\[}}["s",0]]
// LLVM: define ptx_kernel void @map_0
// PTX: .target sm_86
// PTX: .entry map_0
// PTX-NOT: __nv_expf
// LATER: .target sm_120
// CUBIN: MUFU.EX2
// BUNDLE: kernels.so
// BUNDLE-NEXT: plan.json

// RUN: not xopt %s --emit=ptx --arch=sm_75 2>&1 | FileCheck %s --check-prefix=ARCH -DARCH=sm_75
// RUN: not xopt %s --emit=ptx --arch=gfx942 2>&1 | FileCheck %s --check-prefix=ARCH -DARCH=gfx942
// RUN: not xopt %s --emit=cubin --ptxas=%t.none 2>&1 | FileCheck %s --check-prefix=TOOL
// RUN: not xopt %s --xopt-fuse --emit=ptx 2>&1 | FileCheck %s --check-prefix=EARLY

// ARCH: error: unsupported GPU architecture '[[ARCH]]': xopt needs sm_80 or later
// TOOL: error: cannot find '{{.*}}.none'
// EARLY: error: 'xopt.fusion' op is not a step of a plan

!x = tensor<?xf32, #xopt.sizes<s0>>

func.func @main(%x: !x) -> !x {
  %y = math.exp %x : !x
  return %y : !x
}
