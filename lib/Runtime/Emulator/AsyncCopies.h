// Copies into shared memory that finish later. Each poisons its destination at
// once and lands only when it is waited for, which exposes both a missing wait
// and a buffer that is refilled too soon.

#ifndef XOPT_LIB_RUNTIME_EMULATOR_ASYNCCOPIES_H
#define XOPT_LIB_RUNTIME_EMULATOR_ASYNCCOPIES_H

#include "../Device.h"
#include "SharedMemory.h"

#include <deque>
#include <map>

namespace xopt {

/// 16 bytes on their way. Without a source they are zeros.
struct PendingCopy {
  PendingCopy(char *dest, const char *source);
  void land() const;

  char *dest;
  const char *source;
};

/// One thread's `cp.async`.
class CopyGroups {
public:
  void add(char *dest, const char *source) {
    copies.emplace_back(dest, source);
  }
  void commit() { ends.push_back(copies.size()); }
  /// Lands all but the latest `pending` groups.
  void await(size_t pending);
  bool isIdle() const { return landed == copies.size(); }
  void reset();

private:
  std::vector<PendingCopy> copies;
  std::deque<size_t> ends;
  size_t landed = 0;
};

/// A block's mbarriers, and the TMA copies that complete on them.
class Barriers {
public:
  void init(uint64_t address, int64_t arrivals);
  void arrive(uint64_t address, int64_t expectedBytes);
  void copyTensor(const SharedMemory &shared, uint64_t dest,
                  const TensorMap &map, std::span<const uint64_t> coordinates,
                  uint64_t address);
  /// Whether the phase with this parity has completed.
  bool test(uint64_t address, bool parity);
  bool isIdle() const;
  void reset() { barriers.clear(); }

private:
  struct Barrier {
    void tryToComplete();

    int64_t arrivals, missing, bytes = 0;
    bool parity = false;
    std::vector<PendingCopy> copies = {};
  };

  Barrier &find(uint64_t address);

  std::map<uint64_t, Barrier> barriers;
};

} // namespace xopt

#endif // XOPT_LIB_RUNTIME_EMULATOR_ASYNCCOPIES_H
