#include "Copies.h"

#include "xopt/Analysis/Layout.h"
#include "xopt/Analysis/Schedule.h"

using namespace mlir;
using namespace mlir::xopt;

Value xopt::createCopy(Operation *op, Value source, const Twine &reason,
                       Value dest) {
  OpBuilder builder(op);
  Location loc = isa<func::ReturnOp>(op) ? source.getLoc() : op->getLoc();
  // A kernel reads a tensor's memory, and applies any view itself.
  auto view = source.getDefiningOp<ViewOp>();
  SmallVector<Value> inputs{view ? view.getSource() : source};
  if (dest)
    inputs.push_back(dest);
  auto fusion =
      FusionOp::create(builder, loc, source.getType(), inputs,
                       dest ? builder.getDenseI64ArrayAttr(1) : nullptr);
  Block *body = builder.createBlock(&fusion.getRegion(), {},
                                    ValueRange(inputs).getTypes(),
                                    SmallVector<Location>(inputs.size(), loc));
  Value value = body->getArgument(0);
  if (view)
    value =
        ViewOp::create(builder, loc, view.getType(), value, view.getPosition());
  Layout layout = getLayout(source);
  value = CopyOp::create(builder, loc, source.getType(), value,
                         dest || layout.isRowMajor()
                             ? nullptr
                             : builder.getAttr<ExprsAttr>(layout.strides),
                         builder.getStringAttr(reason));
  YieldOp::create(builder, loc, value);
  return fusion.getResult(0);
}

/// `saved` within `box`, and `old` around it.
static Value surround(OpBuilder &builder, Value saved, Value old, Box box) {
  Location loc = old.getLoc();
  Exprs sizes = getSizes(old);
  for (size_t dim = sizes.size(); dim-- > 0;) {
    AffineExpr start = box.starts[dim], end = normalize(start + box.sizes[dim]);
    SmallVector<Value> pieces;
    auto addSlice = [&](AffineExpr from, AffineExpr to) {
      box.starts[dim] = from;
      box.sizes[dim] = normalize(to - from);
      if (from != to)
        pieces.push_back(createSlice(builder, loc, old, box));
    };
    AffineExpr zero = builder.getAffineConstantExpr(0);
    addSlice(zero, start);
    pieces.push_back(saved);
    addSlice(end, sizes[dim]);
    box.starts[dim] = zero;
    box.sizes[dim] = sizes[dim];
    if (pieces.size() > 1)
      saved = tensor::ConcatOp::create(
          builder, loc, getTensorType(box.sizes, getElementTypeOrSelf(old)),
          dim, pieces);
  }
  return saved;
}

LogicalResult xopt::saveOverwritten(OpOperand &read, Operation *writer,
                                    ArrayRef<Window> written,
                                    const Twine &reason) {
  auto fusion = dyn_cast<FusionOp>(read.getOwner());
  if (!fusion || isOverwritten(read))
    return failure();
  Value old = read.get();
  Exprs sizes = getSizes(old);
  Box box = Box::around(getReadWindows(read), written, sizes);
  if (box.sizes == sizes || llvm::is_contained(box.sizes, 0))
    return failure();

  // The kernel is changed on trial, in a copy.
  OwningOpRef<FusionOp> trial = fusion.clone();
  Block *body = trial->getBody();
  Value argument = body->getArgument(read.getOperandNumber());
  auto uses = llvm::to_vector(llvm::make_pointer_range(argument.getUses()));
  Value saved = body->addArgument(
      getTensorType(box.sizes, getElementTypeOrSelf(old)), old.getLoc());
  auto builder = OpBuilder::atBlockBegin(body);
  Value pieced = surround(builder, saved, argument, box);
  for (OpOperand *use : uses)
    use->set(pieced);
  if (!getSchedule(Kernel::of(*body)))
    return failure();

  builder.setInsertionPoint(writer);
  Value slice = createSlice(builder, writer->getLoc(), old, box);
  fusion.getInputsMutable().append(createCopy(writer, slice, reason));
  slice.getDefiningOp()->erase();
  fusion.getRegion().takeBody(trial->getRegion());
  return success();
}
