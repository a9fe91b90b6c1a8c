#include "AsyncCopies.h"

using namespace xopt;

constexpr int64_t kCopyBytes = 16;

PendingCopy::PendingCopy(char *dest, const char *source)
    : dest(dest), source(source) {
  std::fill_n(dest, kCopyBytes, kPoison);
}

void PendingCopy::land() const {
  if (source)
    std::copy_n(source, kCopyBytes, dest);
  else
    std::fill_n(dest, kCopyBytes, 0);
}

void CopyGroups::await(size_t pending) {
  for (; ends.size() > pending; ends.pop_front())
    for (; landed < ends.front(); ++landed)
      copies[landed].land();
}

void CopyGroups::reset() {
  copies.clear();
  ends.clear();
  landed = 0;
}

Barriers::Barrier &Barriers::find(uint64_t address) {
  auto found = barriers.find(address);
  if (found == barriers.end())
    throw Error("an mbarrier is used before it is initialised");
  return found->second;
}

void Barriers::Barrier::tryToComplete() {
  if (missing != 0 || bytes != kCopyBytes * std::ssize(copies))
    return;
  for (const PendingCopy &copy : copies)
    copy.land();
  *this = {arrivals, arrivals, 0, !parity};
}

void Barriers::init(uint64_t address, int64_t arrivals) {
  barriers.insert_or_assign(address, Barrier{arrivals, arrivals});
}

void Barriers::arrive(uint64_t address, int64_t expectedBytes) {
  Barrier &barrier = find(address);
  if (barrier.missing == 0)
    throw Error("too many threads arrive at an mbarrier");
  barrier.bytes += expectedBytes;
  --barrier.missing;
  if (barrier.bytes == 0)
    barrier.tryToComplete();
}

bool Barriers::test(uint64_t address, bool parity) {
  Barrier &barrier = find(address);
  if (barrier.parity == parity)
    barrier.tryToComplete();
  return barrier.parity != parity;
}

bool Barriers::isIdle() const {
  return std::ranges::all_of(
      barriers, [](const auto &entry) { return entry.second.copies.empty(); });
}

void Barriers::copyTensor(const SharedMemory &shared, uint64_t dest,
                          const TensorMap &map,
                          std::span<const uint64_t> coordinates,
                          uint64_t address) {
  constexpr int64_t kRowBytes = 128, kElements = kCopyBytes / 2;
  auto isAligned = [](uint64_t bytes) { return bytes % kCopyBytes == 0; };
  if (coordinates.size() != map.sizes.size() || dest % kRowBytes != 0 ||
      map.box[0] * 2 != kRowBytes || map.sizes[0] % kElements != 0 ||
      coordinates[0] % kElements != 0 || map.strides[0] != 2 ||
      !isAligned(reinterpret_cast<uintptr_t>(map.data)) ||
      !std::all_of(map.strides.begin() + 1, map.strides.end(), isAligned))
    throw Error("a tensor copy does not fit its map or its swizzle");

  int64_t count = 1;
  for (int64_t size : map.box)
    count *= size;
  for (int64_t element = 0; element < count; element += kElements) {
    int64_t offset = 0, rest = element;
    bool isInside = true;
    for (size_t dim = 0; dim < map.sizes.size(); ++dim) {
      int64_t at = static_cast<int32_t>(coordinates[dim]) + rest % map.box[dim];
      rest /= map.box[dim];
      isInside &= at >= 0 && at < map.sizes[dim];
      offset += at * map.strides[dim];
    }
    find(address).copies.emplace_back(
        shared.at(SharedMemory::swizzle(dest + 2 * element), kCopyBytes,
                  kCopyBytes),
        isInside ? map.data + offset : nullptr);
  }
}
