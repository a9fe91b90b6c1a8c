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

  bool operator==(const KernelParameter &) const = default;
};

/// The instructions that the emulator runs itself, since they involve other
/// threads or finish later.
enum class Instruction : uint8_t {
  // Each thread runs these on its own.
  CopyAsync,
  CommitCopies,
  AwaitCopies,
  CopyTensor,
  InitBarrier,
  Arrive,
  ArriveExpecting,
  // A whole warp runs these together.
  SyncWarp,
  Shuffle,
  LoadMatrices,
  LoadMatricesTransposed,
  MmaF16,
  MmaBF16,
  MmaTF32,
  WgmmaF16,
  WgmmaBF16,
  AwaitBarrier,
  SyncBlock,
};

struct EmulatedThread {
  int32_t thread;
  int32_t block;
  /// The block's shared memory, then the kernel's own parameters.
  const KernelParameter *parameters;
  /// `words` holds the operands, and afterwards starts with the results.
  void (*execute)(EmulatedThread *, int32_t instruction, uint64_t *words,
                  int32_t count);
  /// Records a fault. The kernel then returns.
  void (*fail)(EmulatedThread *, const char *message, const char *file,
               int32_t line);
};

using EmulatedKernel = void (*)(EmulatedThread *);

} // namespace xopt

#endif // XOPT_RUNTIME_EMULATORABI_H
