#include "xopt/Analysis/Traffic.h"

using namespace mlir;
using namespace mlir::xopt;

/// How many of a tensor's elements its users select.
static AffineExpr countRead(Value tensor) {
  AffineExpr all = getNumElements(tensor), count = all * 0;
  for (OpOperand &use : tensor.getUses()) {
    Operation *user = use.getOwner();
    if (isOverwritten(use))
      continue;
    bool selects = isa<ViewOp, GatherOp>(user) && use.getOperandNumber() == 0;
    count = normalize(count + (selects ? countRead(user->getResult(0)) : all));
  }
  return estimate(count) < estimate(all) ? count : all;
}

Traffic Traffic::of(const Kernel &kernel, ValueRange inputs) {
  AffineExpr none = getAffineConstantExpr(0, kernel.roots.front().getContext());
  Traffic traffic{none, none};
  for (Value input : inputs)
    traffic.read = normalize(
        traffic.read + countRead(input) * getElementBytes(input.getType()));
  for (Value root : kernel.roots)
    traffic.written =
        normalize(traffic.written + getNumElements(getDomain(root)) *
                                        getElementBytes(root.getType()));
  return traffic;
}
