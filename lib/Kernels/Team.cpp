#include "Team.h"

using namespace mlir;
using namespace mlir::xopt;

Team::Team(KernelBuilder &b, int64_t size, bool isInterleaved)
    : b(b), size(size), spacing(isInterleaved ? b.getThreads() / size : 1),
      inWarp(std::clamp<int64_t>(kWarpThreads / spacing, 1, size)),
      member(b.space.simplify(b.getThread().floorDiv(spacing) % size)),
      indexInBlock(b.space.simplify(isInterleaved
                                        ? b.getThread() % spacing
                                        : b.getThread().floorDiv(size))) {}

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

Memory Team::publish(const Lanes &values) {
  int64_t all = b.getThreads() / inWarp;
  Memory published =
      b.allocateShared(values[0].getType(), std::ssize(values) * all);
  AffineExpr own = indexInBlock * (size / inWarp) + member.floorDiv(inWarp);
  b.when(b.less(member % inWarp, b.space.constant(1)), [&] {
    for (int64_t i = 0; i < std::ssize(values); ++i)
      b.store(published, own + i * all, values[i]);
  });
  b.barrier();
  return published;
}

Lanes Team::gather(const Memory &published, AffineExpr value) {
  int64_t warps = size / inWarp;
  AffineExpr first = (value * getTeamsPerBlock() + indexInBlock) * warps;
  return b.load(published, b.consecutive(first, warps));
}

void Team::meet(function_ref<void()> body) {
  if (spacing == 1)
    return body();
  // Interleaved teams take so much memory that it has to be used again.
  b.withSharedScope(body);
  b.barrier();
}

Lanes Team::reduce(ReduceKind kind, Lanes values) {
  for (int64_t mask = inWarp / 2; mask > 0; mask /= 2)
    for (Value &value : values)
      value = b.combine(kind, value, b.exchange(value, mask * spacing));
  if (!spansWarps())
    return values;
  meet([&] {
    Memory published = publish(values);
    auto fold = [&](AffineExpr value) {
      Lanes parts = gather(published, value);
      for (Value part : llvm::drop_begin(parts))
        parts[0] = b.combine(kind, parts[0], part);
      return parts[0];
    };
    int64_t count = std::ssize(values);
    if (spacing == 1 || count == 1) {
      for (int64_t i = 0; i < count; ++i)
        values[i] = fold(b.space.constant(i));
      return;
    }
    // A thread lacks the registers to fold them all, so members take turns.
    Memory totals =
        b.allocateShared(values[0].getType(), getTeamsPerBlock() * count);
    for (int64_t first = 0; first < count; first += size)
      b.whenBelow(member + first, b.space.constant(count), [&](AffineExpr i) {
        b.store(totals, indexInBlock * count + i, fold(i));
      });
    b.barrier();
    values = b.load(totals, b.consecutive(indexInBlock * count, count));
  });
  return values;
}

Team::Scan Team::scan(ReduceKind kind, Lanes values) {
  Lanes earlier(values.size(), b.identity(kind, values[0].getType()));
  auto addIfEarlier = [&](Value &sum, Value term, AffineExpr theirs,
                          AffineExpr own) {
    Value isEarlier = b.less(theirs, own);
    sum = b.select(isEarlier, b.combine(kind, sum, term), sum);
  };
  // `values` become the totals of ever larger groups of threads.
  for (int64_t mask = 1; mask < inWarp; mask *= 2) {
    for (auto [sum, value] : llvm::zip(earlier, values)) {
      Value other = b.exchange(value, mask * spacing);
      addIfEarlier(sum, other, b.space.constant(0), member.floorDiv(mask) % 2);
      value = b.combine(kind, value, other);
    }
  }
  if (!spansWarps())
    return {earlier, values};
  meet([&] {
    Memory published = publish(values);
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      Lanes parts = gather(published, b.space.constant(i));
      values[i] = parts.back();
      for (int64_t warp = 0; warp + 1 < std::ssize(parts); ++warp) {
        addIfEarlier(earlier[i], parts[warp], b.space.constant(warp),
                     member.floorDiv(inWarp));
        values[i] = b.combine(kind, values[i], parts[warp]);
      }
    }
  });
  return {earlier, values};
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
