#include "mlir/IR/AttrTypeSubElements.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Verifier.h"
#include "xopt/Analysis/Program.h"
#include "xopt/Analysis/Schedule.h"
#include "xopt/Passes.h"

#include <map>

namespace mlir::xopt {
#define GEN_PASS_DEF_SPECIALIZEBUCKETS
#include "xopt/Passes.h.inc"

namespace {
using Capacities = SmallVector<int64_t, 2>;
using Substitution = DenseMap<AffineExpr, AffineExpr>;

Exprs findBucketSymbols(func::FuncOp program) {
  SetVector<AffineExpr> marked;
  AffineExpr leading;
  bool hasMarks = false;
  for (BlockArgument argument : program.getArguments()) {
    if (!isa<TensorType>(argument.getType()))
      continue;
    Exprs sizes = getSizes(argument);
    if (!leading && !sizes.empty() && isa<AffineSymbolExpr>(sizes[0]))
      leading = sizes[0];
    if (auto dims = program.getArgAttrOfType<DenseI64ArrayAttr>(
            argument.getArgNumber(), kBucketedAttr)) {
      hasMarks = true;
      for (int64_t dim : dims.asArrayRef())
        if (isa<AffineSymbolExpr>(sizes[dim]))
          marked.insert(sizes[dim]);
    }
  }
  if (leading && !hasMarks)
    marked.insert(leading);
  return Exprs(marked.takeVector());
}

/// Whether an expression never falls as a symbol rises.
bool isRising(AffineExpr expr) {
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return true;
  std::optional<int64_t> constant = asConstant(binary.getRHS());
  bool rises =
      expr.getKind() == AffineExprKind::Add ||
      (expr.getKind() == AffineExprKind::Mul && constant.value_or(1) > 0) ||
      (expr.getKind() == AffineExprKind::FloorDiv && constant);
  return rises && isRising(binary.getLHS()) && isRising(binary.getRHS());
}

/// The bound that `op` gets in a bucket, or 0. It is rounded up as far as
/// leaves the op's code the same, so that buckets share kernels.
int64_t chooseBound(Operation *op, const Substitution &capacities) {
  // Fewer rows than these leave multiprocessors idle.
  constexpr int64_t kFewRows = 64;
  AffineExpr rows = getRows(op);
  std::optional<int64_t> most = asConstant(normalize(rows.replace(capacities)));
  int64_t limit = isa<MatmulOp>(op) ? kMaxVectors
                  : isAttention(op) ? kFragmentRows
                                    : kFewRows;
  if (!isRising(rows) || most < 1 || most > limit)
    return 0;
  // A tensor core takes eight rows of a product at a time.
  if (isa<MatmulOp>(op))
    return *most == 1
               ? 1
               : int64_t(llvm::PowerOf2Ceil(std::max<int64_t>(*most, 8)));
  return limit;
}

void substitute(func::FuncOp entry, const Substitution &values) {
  MLIRContext *context = entry.getContext();
  auto replace = [&](ArrayRef<AffineExpr> exprs) {
    Exprs replaced;
    for (AffineExpr expr : exprs)
      replaced.push_back(normalize(expr.replace(values)));
    return replaced;
  };
  AttrTypeReplacer replacer;
  replacer.addReplacement([&](ExprAttr attr) {
    return ExprAttr::get(context, replace(attr.getValue()).front());
  });
  replacer.addReplacement([&](ExprsAttr attr) {
    return ExprsAttr::get(context, replace(attr.getValues()));
  });
  replacer.addReplacement([&](WindowAttr attr) {
    return WindowAttr::get(context, attr.getResult(),
                           replace(attr.getExtents()),
                           replace(attr.getPosition()).front());
  });
  replacer.addReplacement([&](RankedTensorType type) {
    Exprs sizes = replace(getSizes(type));
    // A negative size stays symbolic, which then fails verification.
    bool isValid = llvm::none_of(sizes, [](AffineExpr size) {
      return asConstant(size).value_or(0) < 0;
    });
    return isValid ? getTensorType(sizes, type.getElementType()) : type;
  });
  replacer.recursivelyReplaceElementsIn(entry, /*replaceAttrs=*/true,
                                        /*replaceLocs=*/false,
                                        /*replaceTypes=*/true);
}

class Specializer {
public:
  Specializer(func::FuncOp program, Exprs symbols)
      : program(program), symbols(std::move(symbols)), last(program) {
    for (Operation &op : program.front())
      if (AffineExpr rows = getRows(&op); rows && !asConstant(rows))
        tuned.push_back(&op);
    entries[Code(this->symbols.size() + tuned.size(), 0)] = program;
  }

  void add(const Capacities &capacities);

private:
  /// What sets an entry's code apart: which symbols are 1, then each op's
  /// bound.
  using Code = std::vector<int64_t>;

  func::FuncOp create(const Code &code, const Capacities &capacities);

  func::FuncOp program;
  Exprs symbols;
  SmallVector<Operation *> tuned;
  std::map<Code, func::FuncOp> entries;
  func::FuncOp last;
};

/// Returns null for a size that the program cannot have.
func::FuncOp Specializer::create(const Code &code,
                                 const Capacities &capacities) {
  OpBuilder builder(program.getContext());
  IRMapping mapping;
  OwningOpRef<func::FuncOp> entry = cast<func::FuncOp>(program->clone(mapping));
  (*entry)->removeAttr(kBucketsAttr);
  for (auto [op, bound] :
       llvm::zip(tuned, llvm::drop_begin(code, symbols.size())))
    if (bound != 0)
      mapping.lookup(op)->setAttr(kMostRowsAttr,
                                  builder.getI64IntegerAttr(bound));
  Substitution ones;
  for (auto [symbol, isOne] : llvm::zip(symbols, code))
    if (isOne)
      ones[symbol] = builder.getAffineConstantExpr(1);
  if (!ones.empty()) {
    substitute(*entry, ones);
    ScopedDiagnosticHandler silence(builder.getContext(), [](Diagnostic &) {});
    if (failed(verify(*entry)) || failed(verifyEntry(*entry)))
      return nullptr;
  }

  std::string name = program.getName().str();
  for (int64_t capacity : capacities)
    name += "_" + std::to_string(capacity);
  entry->setName(name);
  builder.setInsertionPointAfter(last);
  builder.insert(last = entry.release());
  return last;
}

void Specializer::add(const Capacities &capacities) {
  Builder builder(program.getContext());
  Code code;
  Substitution most;
  for (auto [symbol, capacity] : llvm::zip(symbols, capacities)) {
    code.push_back(capacity == 1);
    most[symbol] = builder.getAffineConstantExpr(capacity);
  }
  for (Operation *op : tuned)
    code.push_back(chooseBound(op, most));
  auto [known, isNew] = entries.try_emplace(code);
  if (isNew)
    known->second = create(code, capacities);

  func::FuncOp entry = known->second ? known->second : program;
  SmallVector<Attribute> buckets;
  if (auto earlier = entry->getAttrOfType<ArrayAttr>(kBucketsAttr))
    llvm::append_range(buckets, earlier);
  buckets.push_back(builder.getDenseI64ArrayAttr(capacities));
  entry->setAttr(kBucketsAttr, builder.getArrayAttr(buckets));
}

struct SpecializeBuckets : impl::SpecializeBucketsBase<SpecializeBuckets> {
  using Base::Base;

  LogicalResult specialize(func::FuncOp program) {
    constexpr size_t kMostSizes = 256, kMostSymbols = 2;
    constexpr int64_t kMostCapacity = int64_t{1} << 24;
    auto sizes = llvm::to_vector(*buckets);
    llvm::sort(sizes);
    sizes.erase(llvm::unique(sizes), sizes.end());
    Exprs symbols = findBucketSymbols(program);
    if (sizes.size() > kMostSizes || sizes.front() < 1 ||
        sizes.back() > kMostCapacity || symbols.size() > kMostSymbols)
      return program.emitOpError(
          "expected at most 256 buckets, of 1 to 2^24, and at most two sizes "
          "that pick one");
    if (program->hasAttr(kBucketSymbolsAttr) || program->hasAttr(kBucketsAttr))
      return program.emitOpError("already has buckets");
    if (symbols.empty())
      return success();

    Specializer specializer(program, symbols);
    for (int64_t first : sizes) {
      if (symbols.size() == 1)
        specializer.add({first});
      else
        for (int64_t second : sizes)
          specializer.add({first, second});
    }
    program->setAttr(kBucketSymbolsAttr,
                     ExprsAttr::get(&getContext(), symbols));
    return success();
  }

  void runOnOperation() override {
    auto run = [&](func::FuncOp program) { return specialize(program); };
    if (!buckets.empty() && failed(forEachEntry(getOperation(), run)))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::xopt
