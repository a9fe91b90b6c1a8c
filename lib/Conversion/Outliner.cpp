#include "Outliner.h"

#include "mlir/IR/IRMapping.h"
#include "xopt/Analysis/Layout.h"
#include "xopt/Analysis/Schedule.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::xopt;

/// The family and the notable ops, for people who read a profile.
static std::string getName(const Kernel &kernel, const Schedule &schedule) {
  constexpr std::array<StringLiteral, std::variant_size_v<Schedule>> kFamilies{
      "map", "rows", "matvec", "attention", "parts"};
  llvm::SmallSetVector<StringRef, 4> parts;
  const auto *products = std::get_if<ProductSchedule>(&schedule);
  parts.insert(products && products->mostVectors > 1
                   ? StringLiteral("matmul")
                   : kFamilies[schedule.index()]);
  for (Operation *op : kernel.ops)
    if (isa<RmsNormOp, RotaryEmbeddingOp, SiluAndMulOp, GatherOp, ScatterOp,
            CopyOp>(op))
      parts.insert(op->getName().stripDialect());
  return llvm::join(parts, "_");
}

FailureOr<func::FuncOp> Outliner::outline(FusionOp fusion) {
  OpBuilder builder(fusion.getContext());
  OwningOpRef<func::FuncOp> function =
      func::FuncOp::create(builder, fusion.getLoc(), "kernel",
                           builder.getFunctionType(fusion.getOperandTypes(),
                                                   fusion.getResultTypes()));
  function->setPrivate();
  for (auto [index, input] : llvm::enumerate(fusion.getInputs()))
    function->setArgAttrs(index, getLayout(input).toAttr(builder.getContext()));
  for (auto [index, output] : llvm::enumerate(fusion.getResults()))
    function->setResultAttrs(index,
                             getLayout(output).toAttr(builder.getContext()));
  IRMapping mapping;
  fusion.getRegion().cloneInto(&function->getBody(), mapping);
  Operation *yield = function->front().getTerminator();
  builder.setInsertionPoint(yield);
  func::ReturnOp::create(builder, yield->getLoc(), yield->getOperands());
  yield->erase();
  function->walk([](CopyOp copy) { copy.removeReasonAttr(); });
  function->walk([](ScatterOp scatter) { scatter->removeAttr(kLayoutsAttr); });

  std::string text;
  llvm::raw_string_ostream stream(text);
  function->print(stream,
                  OpPrintingFlags().enableDebugInfo(false).assumeVerified());
  func::FuncOp &known = functions[text];
  if (known)
    return known;

  Kernel kernel = Kernel::of(function->front());
  std::optional<Schedule> schedule = getSchedule(kernel);
  if (!schedule)
    return fusion.emitOpError("fits no kernel family");
  known = function.release();
  known.setName(getName(kernel, *schedule) + "_" +
                std::to_string(functions.size() - 1));
  symbols.insert(known);
  return known;
}
