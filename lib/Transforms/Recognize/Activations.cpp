#include "Matchers.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::xopt;

/// `gate / (1 + exp(-gate)) * up`, with the quotient computed in f32.
static LogicalResult matchSiluAndMul(arith::MulFOp op,
                                     PatternRewriter &rewriter) {
  IndexSpace space(op.getContext());
  Exprs sizes = getSizes(op.getType()), dims = space.addDims(sizes);
  for (auto [silu, up] : Term(space, op, dims).eitherOrder<arith::MulFOp>()) {
    Term quotient = silu.skip<arith::TruncFOp>();
    Term wide = quotient.operand<arith::DivFOp>(0);
    auto [exp, one] =
        quotient.operand<arith::DivFOp>(1).withConstant<arith::AddFOp>();
    if (one != 1 ||
        exp.operand<math::ExpOp>().operand<arith::NegFOp>() != wide ||
        !wide.getElementType().isF32())
      continue;
    Term gate = up.getElementType().isF32() ? wide : wide.skip<arith::ExtFOp>();
    if (gate.getElementType() != up.getElementType())
      continue;
    Location loc = op.getLoc();
    Value gateValue = gate.materialize(rewriter, loc, dims, sizes);
    Value upValue = up.materialize(rewriter, loc, dims, sizes);
    Value dest = EmptyOp::create(rewriter, loc, op.getType());
    rewriter.replaceOpWithNewOp<SiluAndMulOp>(op, op.getType(), gateValue,
                                              upValue, dest);
    return success();
  }
  return failure();
}

void xopt::populateActivationPatterns(RewritePatternSet &patterns) {
  patterns.add(matchSiluAndMul);
}
