// Moving elements: loads, views, concats, gathers and stores.

#include "Evaluator.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "xopt/Support/Runs.h"
#include "llvm/ADT/ScopeExit.h"

using namespace mlir;
using namespace mlir::xopt;

Evaluator::Evaluator(KernelBuilder &b, func::FuncOp function)
    : b(b), kernel(Kernel::of(function.front())) {
  for (Value argument : function.getArguments())
    inputs.push_back(
        b.addBuffer(argument.getType(), getLayout(argument).aligned));
  for (auto [index, type] : llvm::enumerate(function.getResultTypes())) {
    Layout layout = getResultLayout(function, index);
    outputs.push_back({b.addBuffer(type, layout.aligned), layout});
  }
}

Evaluator::Evaluator(const Evaluator &whole, const Kernel &part)
    : b(whole.b), kernel(part), inputs(whole.inputs) {
  for (Value root : part.roots)
    outputs.push_back(whole.getOutput(root));
}

int64_t Evaluator::getVectorWidth() const {
  // Wide elements take several accesses, but not so many as to cost registers.
  constexpr int64_t kMaxBytesPerThread = 64;
  int64_t narrowest = kAccessBytes, widest = 1;
  auto add = [&](const Memory &memory) {
    narrowest = std::min(narrowest, getElementBytes(memory.elementType));
    widest = std::max(widest, getElementBytes(memory.elementType));
  };
  llvm::for_each(inputs, add);
  for (const Output &output : outputs)
    add(output.memory);
  return std::min(kAccessBytes / narrowest, kMaxBytesPerThread / widest);
}

const Evaluator::Output &Evaluator::getOutput(Value root) const {
  return outputs[llvm::find(kernel.roots, root) - kernel.roots.begin()];
}

Exprs Evaluator::getOffsets(IndexSpace &space, const Trace &trace) const {
  Exprs offsets;
  for (const auto &[tensor, positions] : trace.positions)
    if (isa<BlockArgument>(tensor))
      for (AffineExpr position : positions)
        offsets.push_back(getLayout(tensor).getOffset(space, position));
  for (auto [root, position] : trace.stores)
    offsets.push_back(getOutput(root).layout.getOffset(space, position));
  return offsets;
}

void Evaluator::define(Element element, Value value) {
  elements[{element.tensor, element.position}] = value;
}

Lanes Evaluator::evaluate(Value tensor, ArrayRef<AffineExpr> positions) {
  llvm::SmallSetVector<AffineExpr, 8> missing;
  for (AffineExpr position : positions)
    if (!b.isVisible(elements.lookup({tensor, position})))
      missing.insert(position);
  if (!missing.empty())
    for (auto [position, value] :
         llvm::zip_equal(missing, compute(tensor, missing.getArrayRef())))
      define({tensor, position}, value);

  Lanes values;
  for (AffineExpr position : positions)
    values.push_back(elements.lookup({tensor, position}));
  return values;
}

void Evaluator::prefetch(ArrayRef<Element> wanted) {
  // Each prefetched element holds a register until it is used.
  constexpr size_t kMaxElements = 64;
  unsigned knownDims = b.space.getNumDims();
  Trace trace(kernel, b.space);
  for (auto [tensor, position] : wanted)
    trace.visitRoot(tensor, position);
  auto needsIndex = [&](AffineExpr position) {
    return llvm::any_of(
        llvm::seq(knownDims, b.space.getNumDims()),
        [&](unsigned dim) { return position.isFunctionOfDim(dim); });
  };
  // A concat does not read a piece that is empty.
  bool mayBeEmpty = llvm::any_of(kernel.ops, llvm::IsaPred<tensor::ConcatOp>);
  size_t count = 0;
  for (const auto &[tensor, positions] : trace.positions)
    if (auto argument = dyn_cast<BlockArgument>(tensor);
        argument && (!b.isEarly() || getMemory(argument).isSettled) &&
        (!mayBeEmpty || cast<ShapedType>(tensor.getType()).hasStaticShape()) &&
        llvm::none_of(positions, needsIndex) &&
        (count += positions.size()) <= kMaxElements)
      evaluate(tensor, positions.getArrayRef());
}

Lanes Evaluator::compute(Value tensor, ArrayRef<AffineExpr> positions) {
  if (auto argument = dyn_cast<BlockArgument>(tensor)) {
    Layout layout = getLayout(argument);
    Exprs offsets;
    for (AffineExpr position : positions)
      offsets.push_back(layout.getOffset(b.space, position));
    Exprs sorted = sortIntoRuns(b.space, offsets);
    Lanes loaded = b.load(getMemory(argument), sorted), values;
    for (AffineExpr offset : offsets)
      values.push_back(loaded[llvm::find(sorted, offset) - sorted.begin()]);
    return values;
  }

  Operation *op = tensor.getDefiningOp();
  llvm::scope_exit restore([&, outer = b.getLoc()] { b.setLoc(outer); });
  b.setLoc(op->getLoc());
  if (auto concat = dyn_cast<tensor::ConcatOp>(op))
    return computeConcat(concat, positions);
  if (auto gather = dyn_cast<GatherOp>(op))
    return computeGather(gather, positions);

  // Each read is evaluated for all lanes at once, so that its loads can merge.
  SmallVector<SmallVector<Element>> reads;
  for (AffineExpr position : positions)
    reads.push_back(getReads(b.space, {tensor, position}));
  SmallVector<Lanes> operands(positions.size());
  for (size_t i = 0; i < reads.front().size(); ++i) {
    Exprs wanted;
    for (const auto &lane : reads)
      wanted.push_back(lane[i].position);
    for (auto [lane, value] :
         llvm::zip(operands, evaluate(reads.front()[i].tensor, wanted)))
      lane.push_back(value);
  }
  Lanes values;
  for (auto [position, lane] : llvm::zip(positions, operands))
    values.push_back(computeElement(op, position, lane));
  return values;
}

Lanes Evaluator::computeConcat(tensor::ConcatOp op,
                               ArrayRef<AffineExpr> positions) {
  SmallVector<SmallVector<Piece>> lanes;
  for (AffineExpr position : positions)
    lanes.push_back(getPieces(b.space, op, position));

  // Lanes branch together if they differ only outside the joined dimension, or
  // lie in one aligned run that no piece's end can split.
  auto staysWithFirst = [&](const SmallVector<Piece> &pieces) {
    auto run = static_cast<int64_t>(llvm::PowerOf2Ceil(positions.size()));
    return llvm::equal(pieces, lanes[0], [&](const Piece &a, const Piece &c) {
      return a.element.tensor == c.element.tensor &&
             b.space.simplify((a.remaining - 1).floorDiv(run)) ==
                 b.space.simplify((c.remaining - 1).floorDiv(run));
    });
  };
  if (!llvm::all_of(lanes, staysWithFirst)) {
    size_t half = positions.size() / 2;
    Lanes values = computeConcat(op, positions.take_front(half));
    values.append(computeConcat(op, positions.drop_front(half)));
    return values;
  }

  auto evaluateFrom = [&](auto &self, size_t piece) -> Lanes {
    auto take = [&] {
      Exprs within;
      for (const auto &pieces : lanes)
        within.push_back(pieces[piece].element.position);
      return evaluate(lanes[0][piece].element.tensor, within);
    };
    if (piece + 1 == lanes[0].size())
      return take();
    return b.choose(b.less(b.space.constant(0), lanes[0][piece].remaining),
                    take, [&] { return self(self, piece + 1); });
  };
  return evaluateFrom(evaluateFrom, 0);
}

/// Returns, for each position, the value of each index as an i64.
SmallVector<Lanes> Evaluator::evaluateIndices(ValueRange indices,
                                              ArrayRef<AffineExpr> positions) {
  SmallVector<Lanes> lanes(positions.size());
  for (Value index : indices)
    for (auto [lane, value] : llvm::zip(lanes, evaluate(index, positions)))
      lane.push_back(value);
  return lanes;
}

Exprs Evaluator::checkIndices(ValueRange indices, ArrayRef<AffineExpr> bounds) {
  Exprs dims;
  for (auto [index, bound] : llvm::zip_equal(indices, bounds)) {
    auto &[dim, inRange] = checked[{index, bound}];
    if (!b.isVisible(inRange)) {
      Value wide = index;
      if (!wide.getType().isInteger(64))
        wide = arith::ExtSIOp::create(b, b.getI64Type(), index);
      inRange = arith::CmpIOp::create(b, arith::CmpIPredicate::ult, wide,
                                      b.index(bound));
      b.check(inRange, "index out of range");
      dim = b.bind(wide, bound);
    }
    dims.push_back(dim);
  }
  return dims;
}

Lanes Evaluator::computeGather(GatherOp op, ArrayRef<AffineExpr> positions) {
  Exprs addressed;
  for (auto [position, indices] :
       llvm::zip(positions, evaluateIndices(op.getIndices(), positions)))
    addressed.push_back(getAddressed(b.space, op, position,
                                     checkIndices(indices, op.getBounds())));
  return evaluate(op.getSource(), addressed);
}

void Evaluator::write(const Output &output, ArrayRef<AffineExpr> positions,
                      ArrayRef<Value> values) {
  Exprs offsets;
  for (AffineExpr position : positions)
    offsets.push_back(output.layout.getOffset(b.space, position));
  Exprs sorted = sortIntoRuns(b.space, offsets);
  Lanes ordered;
  for (AffineExpr offset : sorted)
    ordered.push_back(values[llvm::find(offsets, offset) - offsets.begin()]);
  b.store(output.memory, sorted, ordered);
}

void Evaluator::scatter(ScatterOp op, const Output &output,
                        ArrayRef<AffineExpr> positions,
                        ArrayRef<Value> values) {
  b.setLoc(op.getLoc());
  SmallVector<Lanes> indices = evaluateIndices(op.getIndices(), positions);
  for (size_t start = 0, end = 0; start < positions.size(); start = end) {
    while (end < positions.size() && indices[end] == indices[start])
      ++end;
    Value wanted;
    if (op.getSkipNegative())
      for (Value index : indices[start])
        wanted = b.both(wanted,
                        arith::CmpIOp::create(b, arith::CmpIPredicate::sge,
                                              index, b.zero(index.getType())));
    b.when(wanted, [&] {
      Exprs dims = checkIndices(indices[start], op.getBounds()), addressed;
      for (AffineExpr position : positions.slice(start, end - start))
        addressed.push_back(getAddressed(b.space, op, position, dims));
      write(output, addressed, values.slice(start, end - start));
    });
  }
}

void Evaluator::store(ArrayRef<Store> stores) {
  for (const Store &store : stores) {
    evaluate(getDomain(store.root), store.positions);
    if (auto op = store.root.getDefiningOp<ScatterOp>())
      evaluateIndices(op.getIndices(), store.positions);
  }
  for (const Store &store : stores) {
    Lanes values = evaluate(getDomain(store.root), store.positions);
    const Output &output = getOutput(store.root);
    b.when(store.condition, [&] {
      if (auto op = store.root.getDefiningOp<ScatterOp>())
        scatter(op, output, store.positions, values);
      else
        write(output, store.positions, values);
    });
  }
}
