#include "Softmax.h"

#include "../Team.h"

#include <cmath>

using namespace mlir;
using namespace mlir::xopt;

Weigher::Weigher(const Tile &tile, Value greatest)
    : b(tile.b), unit(b.f32(tile.getScoreUnit() * llvm::numbers::log2e)) {
  Value seesNothing = b.isEqual(greatest, b.f32(-INFINITY));
  shift = b.select(seesNothing, b.f32(0), greatest);
}

Value Weigher::operator()(Value score) const {
  // One fused multiply-add would overflow on very large scores.
  return b.fastExp2(b.mul(b.sub(score, shift), unit));
}

Softmax::Softmax(const Tile &tile)
    : output(tile.tiling.warpRows, getPaddedFeatures(tile.batch.value),
             tile.b.f32(0)) {
  greatest.assign(output.getOwnRows(), tile.b.f32(-INFINITY));
  totals.assign(output.getOwnRows(), tile.b.f32(0));
}

Lanes Softmax::pack() const {
  Lanes lanes = greatest;
  lanes.append(totals);
  lanes.append(output.values);
  return lanes;
}

Lanes Softmax::unpack(ArrayRef<Value> lanes) {
  for (Value &value : llvm::concat<Value>(greatest, totals, output.values))
    value = lanes.consume_front();
  return Lanes(lanes);
}

Lanes Softmax::weigh(const Tile &tile, Fragments &scores) {
  KernelBuilder &b = tile.b;
  Lanes next = greatest, factors;
  for (int64_t row = 0; row < scores.getOwnRows(); ++row)
    for (int64_t column = 0; column < scores.getOwnColumns(); ++column)
      next[row] = b.combine(ReduceKind::Max, next[row], scores.at(row, column));
  next = Team(b, Fragments::kThreadsPerRow).reduce(ReduceKind::Max, next);

  for (int64_t row = 0; row < scores.getOwnRows(); ++row) {
    Weigher weigh(tile, next[row]);
    factors.push_back(weigh(greatest[row]));
    totals[row] = b.mul(totals[row], factors.back());
    for (int64_t column = 0; column < scores.getOwnColumns(); ++column) {
      Value &score = scores.at(row, column);
      score = weigh(score);
      totals[row] = b.add(totals[row], score);
    }
  }
  greatest = next;
  return factors;
}

void Softmax::rescale(KernelBuilder &b, const Lanes &factors) {
  // Far into a context, a step seldom raises a maximum.
  Value isSame;
  for (Value factor : factors)
    isSame = b.both(isSame, b.isEqual(factor, b.f32(1)));
  auto multiply = [&] {
    Fragments scaled = output;
    for (int64_t row = 0; row < output.getOwnRows(); ++row)
      for (int64_t column = 0; column < output.getOwnColumns(); ++column)
        scaled.at(row, column) = b.mul(output.at(row, column), factors[row]);
    return scaled.values;
  };
  output.values =
      b.choose(b.negate(isSame), multiply, [&] { return output.values; });
}
