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

Lanes Team::reduce(ReduceKind kind, Lanes values) {
  for (int64_t mask = std::min(size, kWarpThreads) / 2; mask > 0; mask /= 2)
    for (Value &value : values)
      value = b.combine(kind, value, b.exchange(value, mask));
  if (size <= kWarpThreads)
    return values;

  constexpr int64_t kWarps = kBlockThreads / kWarpThreads;
  Memory partials =
      b.allocateShared(values[0].getType(), std::ssize(values) * kWarps);
  AffineExpr warp = b.getThread().floorDiv(kWarpThreads);
  b.when(Team(b, kWarpThreads).isLeader(), [&] {
    for (int64_t i = 0; i < std::ssize(values); ++i)
      b.store(partials, warp + i * kWarps, values[i]);
  });
  b.barrier();
  int64_t warps = size / kWarpThreads;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    Lanes parts = b.load(
        partials, b.consecutive(indexInBlock * warps + i * kWarps, warps));
    values[i] = parts.front();
    for (Value part : llvm::drop_begin(parts))
      values[i] = b.combine(kind, values[i], part);
  }
  return values;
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
