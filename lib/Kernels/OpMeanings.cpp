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

/// By squaring, with wrap-around. A negative power is 0 unless the base is 1 or
/// -1.
static Value raiseInteger(KernelBuilder &b, Value base, Value exponent) {
  unsigned bits = base.getType().getIntOrFloatBitWidth();
  Value zero = b.integer(0, bits), one = b.integer(1, bits);
  Value unused = math::CountLeadingZerosOp::create(b, exponent);
  Value power =
      b.loop(b.sub(b.integer(bits, bits), unused), {one, base},
             [&](Value bit, const Lanes &state) {
               Value rest = arith::ShRUIOp::create(b, exponent, bit);
               Value isSet = arith::TruncIOp::create(b, b.getI1Type(), rest);
               Value factor = b.select(isSet, state[1], one);
               return Lanes{b.mul(state[0], factor), b.mul(state[1], state[1])};
             })[0];
  Value isNegative =
      arith::CmpIOp::create(b, arith::CmpIPredicate::slt, exponent, zero);
  Value shrinks = b.isUnequal(math::AbsIOp::create(b, base), one);
  return b.select(b.both(isNegative, shrinks), zero, power);
}

/// Calls libdevice, which has each function for f32 and for f64.
static Value callSpecial(KernelBuilder &b, SpecialOp op,
                         const Lanes &operands) {
  Type type = operands[0].getType();
  std::string name = "__nv_" + stringifyEnum(op.getFunction()).str() +
                     (type.isF32() ? "f" : "");
  Operation *module =
      SymbolTable::getNearestSymbolTable(b.getInsertionBlock()->getParentOp());
  auto function = cast_if_present<LLVM::LLVMFuncOp>(
      SymbolTable::lookupSymbolIn(module, name));
  if (!function) {
    auto top = OpBuilder::atBlockBegin(&module->getRegion(0).front());
    function = LLVM::LLVMFuncOp::create(
        top, module->getLoc(), name,
        LLVM::LLVMFunctionType::get(type,
                                    SmallVector<Type>(operands.size(), type)));
  }
  return LLVM::CallOp::create(b, function, operands).getResult();
}

/// Philox4x32-10, from Salmon and others, "Parallel random numbers" (2011).
static Value drawBits(KernelBuilder &b, Value seed, AffineExpr position) {
  constexpr int kRounds = 10;
  constexpr std::array<int64_t, 2> kFactors{0xD2511F53, 0xCD9E8D57};
  constexpr std::array<int64_t, 2> kKeySteps{0x9E3779B9, 0xBB67AE85};
  auto split = [&](Value wide) {
    Value low = arith::TruncIOp::create(b, b.getI32Type(), wide);
    Value high = arith::ShRUIOp::create(b, wide, b.integer(32));
    return Lanes{low, arith::TruncIOp::create(b, b.getI32Type(), high)};
  };
  Lanes key = split(seed);
  Lanes words = split(b.index(b.space.simplify(position.floorDiv(4))));
  words.append(2, b.integer(0, 32));
  for (int round = 0; round < kRounds; ++round) {
    Lanes next;
    for (size_t half : {0, 1}) {
      Value wide =
          arith::ExtUIOp::create(b, b.getI64Type(), words[2 - 2 * half]);
      Lanes product = split(b.mul(wide, b.integer(kFactors[1 - half])));
      Value mixed = arith::XOrIOp::create(b, words[2 * half + 1], key[half]);
      next.append({arith::XOrIOp::create(b, product[1], mixed), product[0]});
      key[half] = b.add(key[half],
                        b.integer(static_cast<int32_t>(kKeySteps[half]), 32));
    }
    words = next;
  }
  Value word = words.back();
  for (int64_t i = 2; i >= 0; --i)
    word =
        b.select(b.less(position % 4, b.space.constant(i + 1)), words[i], word);
  return word;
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
  if (isa<math::IPowIOp>(op))
    return raiseInteger(b, operands[0], operands[1]);
  if (isa<arith::SIToFPOp, arith::UIToFPOp>(op) &&
      operands[0].getType().isInteger(8) && !type.isF64())
    return b.round(b.convertByte(operands[0], isa<arith::SIToFPOp>(op)), type);

  Lanes wide;
  for (Value operand : operands)
    wide.push_back(b.widen(operand));
  if (isa<arith::ExtFOp>(op) && type.isF64())
    return arith::ExtFOp::create(b, type, wide[0]);
  if (isa<arith::TruncFOp>(op))
    return b.round(b.round(wide[0], b.getF32Type()), type);
  if (isa<arith::ExtFOp>(op))
    return wide[0];
  // Lanes with one divisor then share its reciprocal.
  if (auto divide = dyn_cast<arith::DivFOp>(op);
      divide &&
      bitEnumContainsAll(divide.getFastmath(), arith::FastMathFlags::arcp)) {
    Value one = b.identity(ReduceKind::Product, wide[1].getType());
    return b.round(b.mul(wide[0], b.div(one, wide[1])), type);
  }
  if (auto special = dyn_cast<SpecialOp>(op))
    return b.round(callSpecial(b, special, wide), type);
  // libdevice's square root is approximate; eager's is correctly rounded.
  if (isa<math::SqrtOp>(op))
    return b.round(LLVM::SqrtOp::create(b, wide[0]), type);
  Operation *scalar = b.insert(op->clone());
  scalar->setOperands(wide);
  scalar->getResult(0).setType(type.isF16() || type.isBF16() ? b.getF32Type()
                                                             : type);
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
      .Case([&](RandomBitsOp) { return drawBits(b, reads[0], position); })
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

Type Evaluator::getRowType(Operation *op) {
  return isa<RmsNormOp>(op) ? Float32Type::get(op->getContext())
                            : getScalarType(op->getResult(0).getType());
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
