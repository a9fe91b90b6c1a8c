#include "TensorCores.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "xopt/Analysis/Layout.h"

using namespace mlir;
using namespace mlir::xopt;

/// An operand as a sum of parts, largest first. Each part is some i32
/// registers.
using Parts = SmallVector<Lanes, 3>;

int64_t SharedMatrix::getPaddedStride(Type type, int64_t columns) {
  return columns + kAccessBytes / getElementBytes(type);
}

int64_t xopt::getMmaDepth(Type type) { return 32 / getElementBytes(type); }

/// Four matrices of eight rows of 16 bytes. Each thread names one row.
static Lanes loadMatrices(KernelBuilder &b, const SharedMatrix &matrix,
                          AffineExpr row, AffineExpr column,
                          NVVM::MMALayout layout) {
  Type type = LLVM::LLVMStructType::getLiteral(
      b.getContext(), SmallVector<Type>(4, b.getI32Type()));
  return b.getMembers(NVVM::LdMatrixOp::create(
      b, type, b.address(matrix.memory, row * matrix.stride + column), 4,
      layout, b.getAttr<NVVM::LdStMatrixShapeAttr>(8, 8),
      NVVM::LdStMatrixEltType::B16));
}

static Lanes loadBlock(KernelBuilder &b, const SharedMatrix &matrix,
                       int64_t row, int64_t column, NVVM::MMALayout layout) {
  int64_t half = getMmaDepth(matrix.memory.elementType) / 2;
  return loadMatrices(b, matrix, b.getLane() % 16 + row,
                      b.getLane().floorDiv(16) * half + column, layout);
}

Lanes xopt::loadLeftOperand(KernelBuilder &b, const SharedMatrix &matrix,
                            int64_t row, int64_t column) {
  return loadBlock(b, matrix, row, column, NVVM::MMALayout::row);
}

static Value toBits(KernelBuilder &b, Value value) {
  return LLVM::BitcastOp::create(b, b.getI32Type(), value);
}

Lanes xopt::roundToLeftOperand(KernelBuilder &b, Fragments &matrix, Type type,
                               int64_t row, int64_t column) {
  Lanes registers;
  for (int64_t block : {column / 8, column / 8 + 1})
    for (int64_t half : {0, 2})
      registers.push_back(toBits(
          b, LLVM::FPTruncOp::create(
                 b, VectorType::get(2, type),
                 b.pack(matrix.getBlock(row / 16, block).slice(half, 2)))));
  return registers;
}

/// Splits f32 registers into what TF32 holds of them, and the rest.
static Parts splitIfF32(KernelBuilder &b, Type type, ArrayRef<Value> words) {
  if (!type.isF32())
    return {Lanes(words)};
  constexpr int64_t kLastPlace = 1 << 13;
  Parts parts(2);
  for (Value word : words) {
    Value whole = LLVM::BitcastOp::create(b, type, word);
    // Rounding up must not make the greatest floats infinite.
    Value isSafe =
        arith::CmpFOp::create(b, arith::CmpFPredicate::OLT,
                              LLVM::FAbsOp::create(b, whole), b.f32(0x1p127));
    Value raised =
        b.select(isSafe, b.add(word, b.integer(kLastPlace / 2, 32)), word);
    Value high = arith::AndIOp::create(b, raised, b.integer(-kLastPlace, 32));
    parts[0].push_back(high);
    parts[1].push_back(
        toBits(b, b.sub(whole, LLVM::BitcastOp::create(b, type, high))));
  }
  return parts;
}

static Lanes mma(KernelBuilder &b, Type type, Lanes lhs, Lanes rhs,
                 ArrayRef<Value> sums) {
  using NVVM::MMATypes;
  MMATypes kind = type.isF32()   ? MMATypes::tf32
                  : type.isF16() ? MMATypes::f16
                                 : MMATypes::bf16;
  if (type.isF16())
    for (Value &word : llvm::concat<Value>(lhs, rhs))
      word = LLVM::BitcastOp::create(b, VectorType::get(2, type), word);
  Type result = LLVM::LLVMStructType::getLiteral(
      b.getContext(), SmallVector<Type>(4, b.getF32Type()));
  return b.getMembers(NVVM::MmaOp::create(
      b, result, lhs, rhs, sums, {16, 8, getMmaDepth(type)}, std::nullopt,
      std::nullopt, std::array{kind, kind},
      std::array{NVVM::MMALayout::row, NVVM::MMALayout::col}));
}

/// Adds the products of parts, but not that of two small ones.
static void accumulate(KernelBuilder &b, Type type, MutableArrayRef<Value> sums,
                       const Parts &lhs, const Parts &rhs) {
  if (!type.isF32()) {
    for (const Lanes &part : llvm::reverse(lhs))
      llvm::copy(mma(b, type, part, rhs[0], sums), sums.begin());
    return;
  }
  // A tensor core truncates its sums, which would show in f32.
  Lanes none(sums.size(), b.f32(0));
  Lanes large = mma(b, type, lhs[0], rhs[0], none);
  Lanes small =
      mma(b, type, lhs[1], rhs[0], mma(b, type, lhs[0], rhs[1], none));
  for (auto [sum, main, rest] : llvm::zip(sums, large, small)) {
    // The rest of an infinity is NaN.
    Value isInfinite =
        b.isEqual(LLVM::FAbsOp::create(b, main), b.f32(INFINITY));
    sum = b.add(sum, b.select(isInfinite, main, b.add(main, rest)));
  }
}

void xopt::multiplyRuns(KernelBuilder &b, Fragments &sums, ArrayRef<Lanes> lhs,
                        ArrayRef<Lanes> rhs) {
  Type type = lhs[0][0].getType();
  auto toWords = [&](const Lanes &run) {
    return b.unpack(LLVM::BitcastOp::create(
        b, VectorType::get(4, b.getI32Type()), b.pack(run)));
  };
  auto left = llvm::map_to_vector(lhs, toWords),
       right = llvm::map_to_vector(rhs, toWords);
  for (size_t word : {0, 2}) {
    for (int64_t row = 0; row < sums.rows / 16; ++row) {
      const Lanes &upper = left[2 * row], &lower = left[2 * row + 1];
      Parts parts = splitIfF32(
          b, type,
          {upper[word], lower[word], upper[word + 1], lower[word + 1]});
      for (int64_t column = 0; column < sums.columns / 8; ++column)
        accumulate(b, type, sums.getBlock(row, column), parts,
                   splitIfF32(b, type, ArrayRef(right[column]).slice(word, 2)));
    }
  }
}

void xopt::multiplyByTransposed(KernelBuilder &b, Fragments &sums,
                                const SharedMatrix &lhs,
                                const SharedMatrix &rhs, int64_t depth) {
  Type type = lhs.memory.elementType;
  int64_t step = getMmaDepth(type);
  // One load brings two blocks of columns, if there are two.
  int64_t blocks = std::min<int64_t>(sums.columns / 8, 2);
  AffineExpr lane = b.getLane();
  AffineExpr rhsRow = lane % 8 + lane.floorDiv(16) * (8 * (blocks - 1));
  AffineExpr rhsColumn = lane.floorDiv(8) % 2 * (step / 2);
  for (int64_t k = 0; k < depth; k += step) {
    SmallVector<Parts> left;
    for (int64_t row = 0; row < sums.rows; row += 16)
      left.push_back(splitIfF32(b, type, loadLeftOperand(b, lhs, row, k)));
    for (int64_t column = 0; column < sums.columns; column += 8 * blocks) {
      Lanes loaded = loadMatrices(b, rhs, rhsRow + column, rhsColumn + k,
                                  NVVM::MMALayout::row);
      for (int64_t i = 0; i < blocks; ++i) {
        Parts right = splitIfF32(b, type, ArrayRef(loaded).slice(2 * i, 2));
        for (int64_t row = 0; row < std::ssize(left); ++row)
          accumulate(b, type, sums.getBlock(row, column / 8 + i), left[row],
                     right);
      }
    }
  }
}

/// A TF32 operand wants columns `t` and `t + 4` where sums have `2t` and
/// `2t + 1`. The order of terms is free, so the right operand's rows follow.
static void multiplyF32(KernelBuilder &b, Fragments &sums, Fragments &lhs,
                        const SharedMatrix &rhs) {
  Type type = b.getF32Type();
  Memory words{rhs.memory.pointer, b.getI32Type()};
  for (int64_t k = 0; k < lhs.columns; k += 8) {
    SmallVector<Parts> left;
    for (int64_t row = 0; row < sums.rows / 16; ++row) {
      Lanes operand;
      for (int64_t i : {0, 2, 1, 3})
        operand.push_back(toBits(b, lhs.getBlock(row, k / 8)[i]));
      left.push_back(splitIfF32(b, type, operand));
    }
    AffineExpr first = (Fragments::getFirstColumn(b) + k) * rhs.stride +
                       b.getLane().floorDiv(4);
    for (int64_t column = 0; column < sums.columns; column += 8) {
      Parts right = splitIfF32(
          b, type,
          b.load(words, {first + column, first + column + rhs.stride}));
      for (int64_t row = 0; row < std::ssize(left); ++row)
        accumulate(b, type, sums.getBlock(row, column / 8), left[row], right);
    }
  }
}

/// What rounding `matrix` to `type` loses.
static Fragments getRemainder(KernelBuilder &b, Fragments matrix, Type type) {
  for (Value &value : matrix.values)
    value = b.sub(value, b.widen(b.round(value, type)));
  return matrix;
}

void xopt::multiply(KernelBuilder &b, Fragments &sums, Fragments lhs,
                    const SharedMatrix &rhs, bool isPrecise) {
  Type type = rhs.memory.elementType;
  if (type.isF32())
    return multiplyF32(b, sums, lhs, rhs);
  SmallVector<Fragments, 2> terms{lhs};
  if (isPrecise)
    terms.push_back(getRemainder(b, lhs, type));
  for (int64_t k = 0; k < lhs.columns; k += 16) {
    SmallVector<Parts> left(sums.rows / 16);
    for (int64_t row = 0; row < std::ssize(left); ++row)
      for (Fragments &term : terms)
        left[row].push_back(roundToLeftOperand(b, term, type, 16 * row, k));
    for (int64_t column = 0; column < sums.columns; column += 16) {
      Lanes loaded = loadBlock(b, rhs, k, column, NVVM::MMALayout::col);
      for (int64_t i : {0, 1})
        for (int64_t row = 0; row < std::ssize(left); ++row)
          accumulate(b, type, sums.getBlock(row, column / 8 + i), left[row],
                     {{loaded[2 * i], loaded[2 * i + 1]}});
    }
  }
}
