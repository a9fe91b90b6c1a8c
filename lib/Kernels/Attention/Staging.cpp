#include "../Team.h"
#include "Stages.h"

using namespace mlir;
using namespace mlir::xopt;

namespace {

/// Where a row is in its tensor, and the condition that it is wanted.
struct Source {
  Exprs coordinates;
  Value isLive;
};

/// Brings rows of one tensor into shared memory or, without a `dest`, into the
/// L2 cache.
class Stager {
public:
  Stager(Tile &tile, Value tensor, const SharedMatrix *dest, int64_t rows,
         function_ref<Source(AffineExpr)> locate)
      : b(tile.b), evaluator(tile.evaluator), tensor(tensor),
        sizes(getSizes(tensor)), features(estimate(sizes.back())), dest(dest),
        rows(rows), locate(locate),
        width(kAccessBytes / getElementBytes(tensor.getType())) {}

  void run() {
    if (AffineExpr offset = findOffset())
      copy(offset);
    else if (dest)
      compute();
  }

private:
  AffineExpr findOffset();
  void copy(AffineExpr offset);
  void compute();

  KernelBuilder &b;
  Evaluator &evaluator;
  Value tensor;
  Exprs sizes;
  int64_t features;
  const SharedMatrix *dest;
  int64_t rows;
  function_ref<Source(AffineExpr)> locate;
  int64_t width;
};

} // namespace

/// If the tensor's rows lie in memory as aligned runs of 16 bytes: where one
/// starts, given the coordinates of its row and then its number.
AffineExpr Stager::findOffset() {
  Value base = lookThroughViews(tensor);
  if (!isa<BlockArgument>(base) || features % width != 0 ||
      !getLayout(base).aligned)
    return nullptr;
  IndexSpace space(b.getContext());
  Exprs at = space.addDims(ArrayRef(sizes).drop_back());
  AffineExpr first = space.addDim(space.constant(features / width)) * width;
  at.push_back(first + space.addDim(space.constant(width)));
  AffineExpr offset = getLayout(base).getOffset(
      space, lookThroughViews(space, getElement(space, tensor, at)).position);
  AffineExpr start = space.simplify(offset - (at.back() - first));
  bool isRun = !start.isFunctionOfDim(space.getNumDims() - 1);
  return isRun && space.isMultiple(start, width) ? start : nullptr;
}

void Stager::copy(AffineExpr offset) {
  // Eight threads read a line. Each takes adjacent rows, which share a page.
  constexpr int64_t kLineThreads = 8;
  const Memory &memory =
      evaluator.getMemory(cast<BlockArgument>(lookThroughViews(tensor)));
  int64_t runs = getPaddedFeatures(tensor) / width;
  Team team(b, fitThreads(runs, kLineThreads));
  int64_t passes = llvm::divideCeilSigned(rows, team.getTeamsPerBlock());
  b.when(b.less(team.getIndexInBlock() * passes, b.space.constant(rows)), [&] {
    for (int64_t pass = 0; pass < passes; ++pass) {
      AffineExpr row = team.getIndexInBlock() * passes + pass;
      Source source = locate(row);
      for (int64_t first = 0; first < runs; first += team.getSize()) {
        AffineExpr run = team.getMember() + first;
        Exprs at = source.coordinates;
        at.push_back(run);
        b.when(b.less(run, b.space.constant(runs)), [&] {
          Value exists = b.less(run, b.space.constant(features / width));
          Value isRead = b.both(source.isLive, exists);
          AffineExpr from = b.space.substitute(offset, at);
          if (!dest)
            return b.when(isRead, [&] { b.prefetch(memory, from); });
          Value to = b.address(dest->memory, row * dest->stride + run * width);
          b.copyAsync(to, b.address(memory, from), isRead);
        });
      }
    }
  });
}

/// Takes the elements through registers, whatever ops give them.
void Stager::compute() {
  int64_t length = fitWidth(width, sizes.back());
  int64_t runs = getPaddedFeatures(tensor) / length;
  AffineExpr count = b.space.constant(rows * runs);
  b.loop(
      count.ceilDiv(b.getThreads()), {}, [&](AffineExpr pass, const Lanes &) {
        b.whenBelow(
            pass * b.getThreads() + b.getThread(), count, [&](AffineExpr item) {
              AffineExpr row = b.space.simplify(item.floorDiv(runs));
              AffineExpr run = b.space.simplify(item % runs);
              AffineExpr real = b.space.constant(features / length);
              Source source = locate(row);
              auto evaluate = [&] {
                Exprs at;
                for (auto [index, size] : llvm::zip(source.coordinates, sizes))
                  at.push_back(b.bind(b.index(b.space.simplify(index)), size));
                at.push_back(b.bind(b.index(run), real) * length);
                AffineExpr first = getElement(b.space, tensor, at).position;
                return evaluator.evaluate(tensor, b.consecutive(first, length));
              };
              Lanes values = b.choose(
                  b.both(source.isLive, b.less(run, real)), evaluate, [&] {
                    return Lanes(length, b.zero(dest->memory.elementType));
                  });
              b.store(dest->memory,
                      b.consecutive(row * dest->stride + run * length, length),
                      values);
            });
        return Lanes();
      });
}

void xopt::stageQueries(Tile &tile, const SharedMatrix &dest) {
  auto locate = [&](AffineExpr row) {
    return Source{tile.batch.locateRow(tile.work.request, tile.getRow(row)),
                  Int(tile.b, row) < tile.rows};
  };
  Stager(tile, tile.batch.query, &dest, tile.tiling.getRows(), locate).run();
}

void xopt::stageKeys(Tile &tile, Value tensor, Int step,
                     const SharedMatrix *dest) {
  if (getNumElements(tensor) == 0)
    return;
  AffineExpr first = tile.getFirstKey(step);
  auto [begin, end] = tile.live;
  auto locate = [&](AffineExpr row) {
    AffineExpr key = tile.b.space.simplify(first + row);
    return Source{tile.batch.locateKey(tile.work.request, tile.work.kvHead, key,
                                       tile.live),
                  isBelow(Int(tile.b, key) - begin, end - begin)};
  };
  Stager(tile, tensor, dest, tile.tiling.getKeys(), locate).run();
}
