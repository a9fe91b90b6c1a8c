// What an emulated kernel and the emulator agree on. `Intrinsics.ll` spells the
// same structs in LLVM IR.

#ifndef XOPT_RUNTIME_EMULATORABI_H
#define XOPT_RUNTIME_EMULATORABI_H

#include <cstdint>

namespace xopt {

/// A scalar, or the address of a buffer and the bytes that belong to it.
struct KernelParameter {
  int64_t value;
  int64_t bytes;
};

struct EmulatedThread {
  int32_t thread;
  int32_t block;
  /// The block's shared memory, then the kernel's own parameters.
  const KernelParameter *parameters;
  int32_t (*exchange)(EmulatedThread *, int32_t value, int32_t mask);
  void (*barrier)(EmulatedThread *);
  /// Records a fault. The kernel then returns.
  void (*fail)(EmulatedThread *, const char *message, const char *file,
               int32_t line);
};

using EmulatedKernel = void (*)(EmulatedThread *);

} // namespace xopt

#endif // XOPT_RUNTIME_EMULATORABI_H
