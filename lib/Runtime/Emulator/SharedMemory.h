#ifndef XOPT_LIB_RUNTIME_EMULATOR_SHAREDMEMORY_H
#define XOPT_LIB_RUNTIME_EMULATOR_SHAREDMEMORY_H

#include "xopt/Runtime/Runtime.h"

#include <algorithm>
#include <array>

namespace xopt {

/// A NaN in every float type, and -1 in every integer type.
constexpr char kPoison = -1;

/// Instructions hold the low 18 bits of a shared address. This memory is
/// aligned so that those are an offset into it.
constexpr size_t kSharedAddresses = size_t{1} << 18;

class SharedMemory {
public:
  void reset(size_t bytes) {
    size = std::min(bytes, kSharedAddresses);
    std::fill_n(storage->bytes.begin(), size, kPoison);
  }

  char *at(uint64_t address, size_t bytes, size_t alignment) const {
    size_t offset = address % kSharedAddresses;
    if (offset + bytes > size || offset % alignment != 0)
      throw Error("stray or misaligned access to shared memory");
    return storage->bytes.data() + offset;
  }

  /// The 128-byte swizzle: a 16-byte chunk's place in its row of 128 bytes is
  /// XORed with the row's place among eight.
  static uint64_t swizzle(uint64_t address) {
    return address ^ (address >> 3 & 0x70);
  }

private:
  struct alignas(kSharedAddresses) Storage {
    std::array<char, kSharedAddresses> bytes;
  };

  std::unique_ptr<Storage> storage = std::make_unique<Storage>();
  size_t size = 0;
};

} // namespace xopt

#endif // XOPT_LIB_RUNTIME_EMULATOR_SHAREDMEMORY_H
