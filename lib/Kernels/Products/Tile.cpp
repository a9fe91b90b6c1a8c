#include "Tile.h"

using namespace mlir;
using namespace mlir::xopt;
using namespace mlir::xopt::products;

Tile::Tile(KernelContext context, const ProductSchedule &schedule,
           const ProductSection &section, Tiling tiling, AffineExpr block)
    : KernelContext(context), schedule(schedule), section(section),
      tiling(tiling),
      unit(b.space.simplify(block.floorDiv(tiling.getBlocksPerUnit()))),
      part(b.space.simplify(block.floorDiv(tiling.splits) % tiling.parts)),
      split(b.space.simplify(block % tiling.splits)) {}

AffineExpr Tile::getUnitItem(AffineExpr run, int64_t length) {
  auto clamp = [&](AffineExpr index, int64_t items) {
    AffineExpr runs = b.space.constant(items / length);
    index = b.space.simplify(index);
    return (b.space.isLess(index, runs) ? index : b.clamp(index, runs)) *
           length;
  };
  if (section.group > 1)
    return b.space.simplify(unit * section.group + clamp(run, section.group));
  return b.space.simplify(
      clamp(unit * (tiling.items / length) + run, section.items));
}

WeightColumn Tile::getWeights(size_t stream, AffineExpr run, int64_t length) {
  AffineExpr item = getUnitItem(part * (tiling.items / length) + run, length);
  MatmulOp product = section.streams[stream].product;
  const Weights &weights = schedule.weights.find(product)->second;
  return {product, weights,
          evaluator.getMemory(cast<BlockArgument>(weights.base)),
          section.getColumn(b.space, section.streams[stream], item)};
}

Lanes Tile::convert(const WeightColumn &column, AffineExpr first,
                    const Lanes &loaded) {
  if (!column.weights.isConverted)
    return loaded;
  Value operand = MatmulOp(column.product).getRhs();
  Exprs positions;
  for (auto [term, value] :
       llvm::zip(b.consecutive(first, std::ssize(loaded)), loaded)) {
    positions.push_back(
        getElement(b.space, operand, {term, column.column}).position);
    Trace trace(evaluator.getKernel(), b.space);
    trace.visit({operand, positions.back()});
    for (AffineExpr position : trace.positions.lookup(column.weights.base))
      evaluator.define({column.weights.base, position}, value);
  }
  return evaluator.evaluate(operand, positions);
}
