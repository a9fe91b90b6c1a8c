#include "Tile.h"

#include "../Team.h"

#include <cmath>

using namespace mlir;
using namespace mlir::xopt;

int64_t xopt::getPaddedFeatures(Value tensor) {
  return llvm::alignTo<16>(estimate(getSizes(tensor).back()));
}

Tile::Tile(KernelBuilder &b, Evaluator &evaluator, Batch &batch,
           const Work &work, Tiling tiling)
    : b(b), evaluator(evaluator), batch(batch), work(work), tiling(tiling),
      firstRow(work.tile * tiling.getRows()) {
  rows = min(work.request.queries * Int(b, batch.group) - firstRow,
             tiling.getRows());

  // Each is a maximum over the rows, so a minimum is negated.
  Lanes bounds = toLanes(b, {-kMostPositions, 0, 0, -kMostPositions, 0});
  for (int64_t own = 0; own < tiling.warpRows / 8; ++own) {
    Row row = getRow(getWarpRow() + Fragments::getRow(b, own));
    auto [begin, end] = batch.getRange(work.request, row);
    ranges.push_back({begin, max(begin, end)});
    Value sees = begin < end;
    Int isBiased = 0;
    if (Value biased = batch.biased) {
      Element flag =
          getElement(b.space, biased, batch.locateRow(work.request, row));
      isBiased = select(evaluator.evaluate(biased, flag.position).front(),
                        Int(b, b.space.constant(1)), 0);
    }
    Lanes terms = toLanes(b, {select(sees, 0 - begin, -kMostPositions),
                              select(sees, end, 0), begin, 0 - end, isBiased});
    for (auto [bound, term] : llvm::zip(bounds, terms))
      bound = b.combine(ReduceKind::Max, bound, term);
  }
  Team team(b, tiling.rowWarps * kWarpThreads);
  auto [minusFirst, last, commonFirst, minusCommonLast, isBiased] =
      toInts<5>(b, team.reduce(ReduceKind::Max, bounds));
  live = {min(0 - minusFirst, last), last};
  common = {commonFirst, 0 - minusCommonLast};
  needsBias = batch.biased ? 0 < isBiased : nullptr;

  Int start = live.begin / tiling.getKeys();
  Int count = ceilDiv(live.end, tiling.getKeys()) - start;
  firstStep = start + count * work.split / work.splits;
  steps = start + count * (work.split + 1) / work.splits - firstStep;
}

Row Tile::getRow(AffineExpr row) {
  Int index = firstRow + min(Int(b, row), rows - 1), group(b, batch.group);
  return {Int(b, work.kvHead) * group + index % group, index / group};
}

AffineExpr Tile::getFirstKey(Int step) {
  return (firstStep + step).below(kMostPositions / tiling.getKeys()) *
         tiling.getKeys();
}

Value Tile::holdsStep(KeyRange range, Int step) {
  Int first = (firstStep + step) * tiling.getKeys();
  return b.both(range.begin <= first, first + tiling.getKeys() <= range.end);
}

/// A positive scale can wait for the exponent, where it is free.
bool Tile::defersScale() const {
  return !batch.bias && !batch.softcap && std::isnormal(batch.scale) &&
         batch.scale > 0;
}

double Tile::getScoreUnit() const { return defersScale() ? batch.scale : 1; }

void Tile::addBias(Fragments &scores, AffineExpr firstKey) {
  int64_t width = fitWidth(2, batch.mostKeys);
  AffineExpr runs = b.space.simplify(batch.mostKeys.floorDiv(width));
  SmallVector<Exprs> coordinates;
  for (int64_t row = 0; row < scores.getOwnRows(); ++row)
    coordinates.push_back(batch.locateRow(
        work.request, getRow(getWarpRow() + Fragments::getRow(b, row))));
  for (int64_t column = 0; column < scores.getOwnColumns(); column += width) {
    AffineExpr key = firstKey + Fragments::getColumnOffset(column);
    key = b.clamp(b.space.simplify(key.floorDiv(width)), runs) * width;
    for (int64_t row = 0; row < scores.getOwnRows(); ++row) {
      Exprs at = coordinates[row];
      at.push_back(key);
      Lanes biases = evaluator.evaluate(
          batch.bias,
          b.consecutive(getElement(b.space, batch.bias, at).position, width));
      for (int64_t i = 0; i < width; ++i) {
        Value &score = scores.at(row, column + i);
        Value bias = b.widen(biases[i]);
        Value sum = b.add(score, bias);
        if (batch.rounds)
          sum = b.widen(b.round(sum, batch.bias.getType()));
        score = b.select(b.isEqual(bias, b.f32(-INFINITY)), bias, sum);
      }
    }
  }
}

void Tile::mask(Fragments &scores, AffineExpr firstKey) {
  for (int64_t row = 0; row < scores.getOwnRows(); ++row) {
    auto [begin, end] = ranges[row];
    Int first = Int(b, firstKey) - begin, count = end - begin;
    for (int64_t column = 0; column < scores.getOwnColumns(); ++column) {
      Value sees = isBelow(first + Fragments::getColumnOffset(column), count);
      Value &score = scores.at(row, column);
      score = b.select(sees, score, b.f32(-INFINITY));
    }
  }
}

void Tile::score(Fragments &products, Int step) {
  for (Value &score : products.values) {
    if (std::optional<double> cap = batch.softcap)
      score =
          b.mul(b.tanh(b.mul(score, b.f32(batch.scale / *cap))), b.f32(*cap));
    else if (!defersScale())
      score = b.mul(score, b.f32(batch.scale));
  }
  AffineExpr firstKey = getFirstKey(step) + getKeyWarp() * tiling.warpKeys +
                        Fragments::getFirstColumn(b);
  auto applyIf = [&](Value condition, auto change) {
    products.values = b.choose(
        condition,
        [&] {
          Fragments changed = products;
          (this->*change)(changed, firstKey);
          return changed.values;
        },
        [&] { return products.values; });
  };
  if (batch.bias && batch.mostKeys != 0)
    applyIf(needsBias, &Tile::addBias);
  applyIf(b.negate(holdsStep(common, step)), &Tile::mask);
}
