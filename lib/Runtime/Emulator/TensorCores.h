// The matrix instructions, as the PTX manual lays them out. Nothing here is
// shared with the code generators, so that the two check each other.

#ifndef XOPT_LIB_RUNTIME_EMULATOR_TENSORCORES_H
#define XOPT_LIB_RUNTIME_EMULATOR_TENSORCORES_H

#include "SharedMemory.h"
#include "xopt/Runtime/EmulatorABI.h"

namespace xopt {

constexpr size_t kWarpThreads = 32;

/// The words that each lane of a warp passed with an instruction.
using Warp = std::array<std::span<uint64_t>, kWarpThreads>;

/// `ldmatrix.m8n8.x4.b16`.
void loadMatrices(const Warp &warp, const SharedMemory &shared,
                  bool transposes);

/// `mma.m16n8k16`, or `mma.m16n8k8` for TF32.
void multiplyInWarp(const Warp &warp, Instruction instruction);

/// One warp's 16 rows of a `wgmma.m64nNk16` whose A is in registers.
void multiplyInWarpgroup(const Warp &warp, const SharedMemory &shared,
                         Instruction instruction);

} // namespace xopt

#endif // XOPT_LIB_RUNTIME_EMULATOR_TENSORCORES_H
