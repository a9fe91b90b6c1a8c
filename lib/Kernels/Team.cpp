#include "Team.h"

using namespace mlir;
using namespace mlir::xopt;

Team::Team(KernelBuilder &b, int64_t size)
    : b(b), size(size), member(b.space.simplify(b.getThread() % size)),
      indexInBlock(b.space.simplify(b.getThread().floorDiv(size))) {}

Value Team::isLeader() { return b.less(member, b.space.constant(1)); }

AffineExpr Team::getSteps(AffineExpr columns, int64_t width) const {
  return b.space.simplify(columns.ceilDiv(width * size));
}

Chunk Team::getChunk(AffineExpr step, AffineExpr columns, int64_t width) {
  AffineExpr chunks = b.space.simplify(columns.floorDiv(width));
  AffineExpr chunk = b.space.simplify(step * size + member);
  Value active = b.less(chunk, chunks);
  if (active)
    chunk = b.clamp(chunk, chunks);
  return {b.consecutive(chunk * width, width), active};
}

SmallVector<Lanes> Team::gatherWarps(const Lanes &values) {
  int64_t all = b.getThreads() / kWarpThreads, own = size / kWarpThreads;
  Memory partials =
      b.allocateShared(values[0].getType(), std::ssize(values) * all);
  b.when(Team(b, kWarpThreads).isLeader(), [&] {
    for (int64_t i = 0; i < std::ssize(values); ++i)
      b.store(partials, b.getWarp() + i * all, values[i]);
  });
  b.barrier();
  SmallVector<Lanes> gathered;
  for (int64_t i = 0; i < std::ssize(values); ++i)
    gathered.push_back(
        b.load(partials, b.consecutive(indexInBlock * own + i * all, own)));
  return gathered;
}

Lanes Team::reduce(ReduceKind kind, Lanes values) {
  for (int64_t mask = std::min(size, kWarpThreads) / 2; mask > 0; mask /= 2)
    for (Value &value : values)
      value = b.combine(kind, value, b.exchange(value, mask));
  if (size <= kWarpThreads)
    return values;
  for (auto [value, parts] : llvm::zip(values, gatherWarps(values))) {
    value = parts.front();
    for (Value part : llvm::drop_begin(parts))
      value = b.combine(kind, value, part);
  }
  return values;
}

Lanes Team::sumEarlier(Lanes values) {
  Lanes sums(values.size(), b.zero(values[0].getType()));
  auto addIfEarlier = [&](Value &sum, Value term, AffineExpr theirs,
                          AffineExpr own) {
    sum = b.select(b.less(theirs, own), b.add(sum, term), sum);
  };
  // `values` become the totals of ever larger groups of threads.
  for (int64_t mask = 1; mask < std::min(size, kWarpThreads); mask *= 2) {
    for (auto [sum, value] : llvm::zip(sums, values)) {
      Value other = b.exchange(value, mask);
      addIfEarlier(sum, other, b.space.constant(0), member.floorDiv(mask) % 2);
      value = b.add(value, other);
    }
  }
  if (size > kWarpThreads)
    for (auto [sum, parts] : llvm::zip(sums, gatherWarps(values)))
      for (int64_t warp = 0; warp + 1 < std::ssize(parts); ++warp)
        addIfEarlier(sum, parts[warp], b.space.constant(warp),
                     member.floorDiv(kWarpThreads));
  return sums;
}

int64_t xopt::fitWidth(int64_t width, AffineExpr count) {
  while (normalize(count % width) != 0)
    width /= 2;
  return width;
}

int64_t xopt::fitThreads(int64_t wanted, int64_t most) {
  return static_cast<int64_t>(
      llvm::PowerOf2Ceil(std::clamp<int64_t>(wanted, 1, most)));
}
