; What the GPU's operations do on the emulator. A call of the intrinsic, the
; libdevice function or the PTX instruction `x` becomes a call of `emulate.x`,
; with the thread as a first argument. A libdevice function that is not here
; goes to the C library's function of the same name. Emulator.cpp lists the
; instructions that the runtime runs instead.

; As in EmulatorABI.h.
%Parameter = type { i64, i64 }
%Thread = type { i32, i32, ptr, ptr, ptr }

; What the rewritten kernel itself needs.

define %Parameter @emulate.parameter(ptr %thread, i64 %index) {
  %field = getelementptr %Thread, ptr %thread, i32 0, i32 2
  %all = load ptr, ptr %field
  %address = getelementptr %Parameter, ptr %all, i64 %index
  %parameter = load %Parameter, ptr %address
  ret %Parameter %parameter
}

define void @emulate.execute(ptr %thread, i32 %instruction, ptr %words, i32 %count) {
  %field = getelementptr %Thread, ptr %thread, i32 0, i32 3
  %execute = load ptr, ptr %field
  call void %execute(ptr %thread, i32 %instruction, ptr %words, i32 %count)
  ret void
}

define void @emulate.__assertfail(ptr %thread, ptr %message, ptr %file, i32 %line, ptr %function, i64 %size) cold {
  %field = getelementptr %Thread, ptr %thread, i32 0, i32 4
  %fail = load ptr, ptr %field
  call void %fail(ptr %thread, ptr %message, ptr %file, i32 %line)
  ret void
}

; x86 rounds to bf16 by calling this, and libgcc before 13 lacks it.
define bfloat @__truncsfbf2(float %value) {
  %bits = bitcast float %value to i32
  %high = lshr i32 %bits, 16
  %odd = and i32 %high, 1
  %bias = add i32 %odd, 32767
  %biased = add i32 %bits, %bias
  %rounded = lshr i32 %biased, 16
  %isNan = fcmp uno float %value, 0.0
  %chosen = select i1 %isNan, i32 32767, i32 %rounded
  %narrow = trunc i32 %chosen to i16
  %result = bitcast i16 %narrow to bfloat
  ret bfloat %result
}

; Threads.

define i32 @emulate.llvm.nvvm.read.ptx.sreg.tid.x(ptr %thread) {
  %index = load i32, ptr %thread
  ret i32 %index
}

define i32 @emulate.llvm.nvvm.read.ptx.sreg.ctaid.x(ptr %thread) {
  %field = getelementptr %Thread, ptr %thread, i32 0, i32 1
  %index = load i32, ptr %field
  ret i32 %index
}

; Launches run one after the other.

define void @emulate.griddepcontrol.launch_dependents(ptr %thread) {
  ret void
}

define void @emulate.griddepcontrol.wait(ptr %thread) {
  ret void
}

; Memory.

define i32 @emulate.atom.acq_rel.gpu.global.inc.u32(ptr %thread, ptr addrspace(1) %address, i32 %last) {
  %before = atomicrmw uinc_wrap ptr addrspace(1) %address, i32 %last monotonic
  ret i32 %before
}

define void @emulate.prefetch.global.L2(ptr %thread, ptr addrspace(1) %address) {
  ret void
}

define { i32, i32, i32, i32 } @"emulate.ld.global.L1::no_allocate.v4.b32"(ptr %thread, ptr addrspace(1) %address) {
  %words = load { i32, i32, i32, i32 }, ptr addrspace(1) %address, align 16
  ret { i32, i32, i32, i32 } %words
}

; Mathematics.

define float @emulate.__nv_rsqrtf(ptr %thread, float %value) {
  %root = call float @llvm.sqrt.f32(float %value)
  %result = fdiv float 1.0, %root
  ret float %result
}

define double @emulate.__nv_rsqrt(ptr %thread, double %value) {
  %root = call double @llvm.sqrt.f64(double %value)
  %result = fdiv double 1.0, %root
  ret double %result
}

declare double @erf(double)
declare double @erfc(double)

; The C library has none, so this bisects the bits of the result's magnitude.
define double @emulate.__nv_erfinv(ptr %thread, double %value) {
start:
  %size = call double @llvm.fabs.f64(double %value)
  %rest = fsub double 1.0, %size
  %isNearOne = fcmp ogt double %size, 0.5
  br label %bisect
bisect:
  %low = phi i64 [0, %start], [%nextLow, %bisect]
  %bit = phi i64 [u0x4000000000000000, %start], [%nextBit, %bisect]
  %bits = or i64 %low, %bit
  %guess = bitcast i64 %bits to double
  %erf = call double @erf(double %guess)
  %erfc = call double @erfc(double %guess)
  %erfFits = fcmp ole double %erf, %size
  %erfcFits = fcmp oge double %erfc, %rest
  %fits = select i1 %isNearOne, i1 %erfcFits, i1 %erfFits
  %nextLow = select i1 %fits, i64 %bits, i64 %low
  %nextBit = lshr i64 %bit, 1
  %isDone = icmp eq i64 %nextBit, 0
  br i1 %isDone, label %end, label %bisect
end:
  %found = bitcast i64 %nextLow to double
  %isInside = fcmp ole double %size, 1.0
  %magnitude = select i1 %isInside, double %found, double 0x7FF8000000000000
  %result = call double @llvm.copysign.f64(double %magnitude, double %value)
  ret double %result
}

define float @emulate.__nv_erfinvf(ptr %thread, float %value) {
  %wide = fpext float %value to double
  %exact = call double @emulate.__nv_erfinv(ptr %thread, double %wide)
  %result = fptrunc double %exact to float
  ret float %result
}

define float @emulate.llvm.nvvm.ex2.approx.ftz.f32(ptr %thread, float %value) {
  %power = call float @llvm.exp2.f32(float %value)
  %isDenormal = fcmp olt float %value, -126.0
  %result = select i1 %isDenormal, float 0.0, float %power
  ret float %result
}
