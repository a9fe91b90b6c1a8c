// What each op computes for one element. An op defined here fuses into every
// kernel family.

#include "Evaluator.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::xopt;

/// LLVM leaves a zero divisor undefined, and the least integer over -1.
static Value divideIntegers(KernelBuilder &b, Operation *op, Value lhs,
                            Value rhs) {
  Type type = lhs.getType();
  b.check(b.isUnequal(rhs, b.zero(type)), "integer division by zero");
  if (isa<arith::DivUIOp, arith::RemUIOp>(op))
    return b
        .create(b.getLoc(), op->getName().getIdentifier(), {lhs, rhs}, type)
        ->getResult(0);
  Value minusOne = arith::ConstantIntOp::create(b, type, -1);
  Value negates = b.isEqual(rhs, minusOne);
  Value safe = b.select(negates, b.mul(minusOne, minusOne), rhs);
  if (isa<arith::RemSIOp>(op))
    return arith::RemSIOp::create(b, lhs, safe);
  Value quotient = arith::DivSIOp::create(b, lhs, safe);
  return b.select(negates, b.mul(lhs, minusOne), quotient);
}

Value xopt::applyElementwise(KernelBuilder &b, Operation *op,
                             ValueRange operands) {
  Type type = getScalarType(op->getResult(0).getType());
  if (isa<CopyOp>(op))
    return operands[0];
  if (isa<arith::SelectOp>(op))
    return b.select(operands[0], operands[1], operands[2]);
  if (isa<tensor::BitcastOp, arith::BitcastOp>(op))
    return b.createOrFold<arith::BitcastOp>(type, operands[0]);
  if (isa<arith::DivSIOp, arith::RemSIOp, arith::DivUIOp, arith::RemUIOp>(op))
    return divideIntegers(b, op, operands[0], operands[1]);

  Lanes wide;
  for (Value operand : operands)
    wide.push_back(b.widen(operand));
  if (isa<arith::ExtFOp, arith::TruncFOp>(op))
    return b.round(wide[0], type);
  // libdevice's square root is approximate; eager's is correctly rounded.
  if (isa<math::SqrtOp>(op))
    return b.round(LLVM::SqrtOp::create(b, wide[0]), type);
  Operation *scalar = b.insert(op->clone());
  scalar->setOperands(wide);
  scalar->getResult(0).setType(isa<FloatType>(type) ? b.getF32Type() : type);
  return b.round(scalar->getResult(0), type);
}

Value Evaluator::computeElement(Operation *op, AffineExpr position,
                                ValueRange reads) {
  Type type = getScalarType(op->getResult(0).getType());
  auto roundedProduct = [&](Value lhs, Value rhs) {
    Value a = b.widen(lhs), c = b.widen(rhs);
    return b.round(b.mul(a, c), type);
  };
  return llvm::TypeSwitch<Operation *, Value>(op)
      .Case([&](ViewOp) { return reads[0]; })
      .Case([&](EmptyOp) { return b.zero(type); })
      .Case([&](SplatOp splat) -> Value {
        if (auto integer = dyn_cast<IntegerAttr>(splat.getValue()))
          return arith::ConstantIntOp::create(b, type, integer.getValue());
        return arith::ConstantOp::create(b, splat.getValue());
      })
      .Case([&](IotaOp iota) {
        return b.index(b.space.substitute(
            iota.getExpr(),
            b.space.delinearize(position, getSizes(iota.getType()))));
      })
      .Case([&](RmsNormOp norm) {
        Value normed = roundedProduct(reads[0], normScales.lookup(op));
        return norm.getWeight() ? roundedProduct(normed, reads[1]) : normed;
      })
      .Case([&](SiluAndMulOp) {
        Value gate = b.widen(reads[0]);
        Value decay = b.exp(arith::NegFOp::create(b, gate));
        Value silu = b.div(gate, b.add(decay, b.f32(1)));
        return roundedProduct(b.round(silu, type), reads[1]);
      })
      .Case([&](RotaryEmbeddingOp rotary) {
        Value own = b.widen(roundedProduct(reads[0], reads[2]));
        Value partner = b.widen(roundedProduct(reads[1], reads[3]));
        Value isFirst =
            b.less(getPairSide(b.space, rotary, position), b.space.constant(1));
        partner = b.select(isFirst, arith::NegFOp::create(b, partner), partner);
        return b.round(b.add(own, partner), type);
      })
      .Default([&](Operation *) {
        if (!isElementwise(op))
          llvm::report_fatal_error(
              "the schedule did not provide an element of " +
              op->getName().getStringRef());
        return applyElementwise(b, op, reads);
      });
}

ReduceKind Evaluator::getRowKind(Operation *op) {
  auto reduce = dyn_cast<ReduceOp>(op);
  return reduce ? reduce.getKind() : ReduceKind::Sum;
}

Lanes Evaluator::getRowTerms(Operation *op, ArrayRef<AffineExpr> positions) {
  Lanes terms = evaluate(op->getOperand(0), positions);
  if (isa<RmsNormOp>(op)) {
    for (Value &term : terms) {
      term = b.widen(term);
      term = b.mul(term, term);
    }
  }
  return terms;
}

void Evaluator::defineRow(Operation *op, AffineExpr row, Value total) {
  auto norm = dyn_cast<RmsNormOp>(op);
  if (!norm)
    return define({op->getResult(0), row}, total);
  Value count = arith::SIToFPOp::create(
      b, b.getF32Type(), b.index(getSizes(norm.getInput()).back()));
  Value mean = b.div(total, count);
  normScales[op] =
      b.rsqrt(b.add(mean, b.f32(norm.getEpsilon().convertToDouble())));
}
