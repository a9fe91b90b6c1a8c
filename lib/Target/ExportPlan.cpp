// The format is described in docs/architecture.md.

#include "Stages.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "xopt/Dialect/Plan/PlanOps.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/ScopedPrinter.h"

using namespace mlir;
using namespace mlir::xopt;
namespace json = llvm::json;

static json::Value toJson(AffineExpr expr) {
  if (std::optional<int64_t> constant = asConstant(expr))
    return *constant;
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return json::Array{"s", symbol.getPosition()};
  // In normal form there is no `ceildiv`.
  auto binary = cast<AffineBinaryOpExpr>(expr);
  AffineExprKind kind = expr.getKind();
  return json::Array{kind == AffineExprKind::Add   ? "+"
                     : kind == AffineExprKind::Mul ? "*"
                     : kind == AffineExprKind::Mod ? "%"
                                                   : "/",
                     toJson(binary.getLHS()), toJson(binary.getRHS())};
}

static json::Array toJson(ArrayRef<AffineExpr> exprs) {
  json::Array list;
  for (AffineExpr expr : exprs)
    list.push_back(toJson(expr));
  return list;
}

static json::Array toJson(ArrayAttr tensorMaps) {
  json::Array list;
  for (auto map : tensorMaps.getAsRange<plan::TensorMapAttr>())
    list.push_back(json::Object{{"buffer", map.getBuffer()},
                                {"offset", toJson(map.getOffset())},
                                {"sizes", toJson(map.getSizes())},
                                {"strides", toJson(map.getStrides())},
                                {"box", toJson(map.getBox())}});
  return list;
}

static std::string toText(StringRef text) {
  return json::isUTF8(text) ? text.str() : json::fixUTF8(text);
}

static std::string getSource(Operation *op) {
  auto loc = op->getLoc()->findInstanceOf<FileLineColLoc>();
  return loc ? toText(loc.getFilename()) + ":" + std::to_string(loc.getLine())
             : "";
}

namespace {
class Exporter {
public:
  FailureOr<json::Object> run(ArrayRef<func::FuncOp> functions) {
    func::FuncOp dynamic = functions.front();
    json::Array arguments, entries;
    for (BlockArgument argument : dynamic.getArguments())
      arguments.push_back(exportArgument(dynamic, argument));
    auto listed = dynamic->getAttrOfType<ExprsAttr>(kBucketSymbolsAttr);
    ArrayRef<AffineExpr> bucketed =
        listed ? listed.getValues() : ArrayRef<AffineExpr>();
    for (func::FuncOp function : functions) {
      if (function.getNumArguments() != arguments.size())
        return function.emitOpError("expected the first entry's arguments");
      FailureOr<json::Array> buckets = exportBuckets(function, bucketed.size());
      FailureOr<json::Object> entry = exportEntry(function);
      if (failed(buckets) || failed(entry))
        return failure();
      (*entry)["buckets"] = std::move(*buckets);
      entries.push_back(std::move(*entry));
    }
    return json::Object{{"arguments", std::move(arguments)},
                        {"bucketed", toJson(bucketed)},
                        {"entries", std::move(entries)},
                        {"kernels", std::move(kernels)}};
  }

private:
  static FailureOr<json::Array> exportBuckets(func::FuncOp entry, size_t rank) {
    json::Array buckets;
    if (auto list = entry->getAttrOfType<ArrayAttr>(kBucketsAttr)) {
      for (Attribute bucket : list) {
        auto capacities = dyn_cast<DenseI64ArrayAttr>(bucket);
        if (!capacities || capacities.asArrayRef().size() != rank)
          return entry.emitOpError("expected a capacity for each symbol");
        buckets.push_back(json::Array(capacities.asArrayRef()));
      }
    }
    return buckets;
  }

  FailureOr<json::Object> exportEntry(func::FuncOp entry) {
    json::Array steps;
    values.clear();
    for (BlockArgument argument : entry.getArguments())
      define(argument);
    for (Operation &op : entry.front().without_terminator()) {
      if (auto view = dyn_cast<plan::ViewOp>(op)) {
        if (!view.getOffset().isSymbolicOrConstant())
          return view.emitOpError("expected an offset without dims");
        json::Object &value = define(view);
        value["base"] = ids.lookup(view.getSource());
        value["offset"] = toJson(view.getOffset());
      }
      FailureOr<json::Object> step = exportStep(&op);
      if (failed(step))
        return failure();
      (*step)["op"] = op.getName().stripDialect();
      steps.push_back(std::move(*step));
    }
    json::Array results = getIds(entry.front().back().getOperands());
    return json::Object{{"values", std::move(values)},
                        {"steps", std::move(steps)},
                        {"results", std::move(results)}};
  }

  json::Object &define(Value value) {
    ids[value] = static_cast<int64_t>(values.size());
    json::Object described;
    if (auto buffer = dyn_cast<plan::BufferType>(value.getType()))
      described =
          json::Object{{"type", llvm::to_string(buffer.getElementType())},
                       {"sizes", toJson(buffer.getSizes())},
                       {"strides", toJson(buffer.getStrides())}};
    values.push_back(std::move(described));
    return *values.back().getAsObject();
  }

  json::Array getIds(ValueRange list) const {
    json::Array found;
    for (Value value : list)
      found.push_back(ids.lookup(value));
    return found;
  }

  static json::Object exportArgument(func::FuncOp entry,
                                     BlockArgument argument) {
    unsigned index = argument.getArgNumber();
    auto name = entry.getArgAttrOfType<StringAttr>(index, kNameAttr);
    json::Object described{
        {"name", name ? toText(name) : std::to_string(index)},
        {"written", !!entry.getArgAttr(index, plan::kWrittenAttr)},
        {"aligned", !entry.getArgAttr(index, kUnalignedAttr)}};
    if (auto symbol = entry.getArgAttrOfType<IntegerAttr>(index, kSymbolAttr))
      described["symbol"] = symbol.getValue().getZExtValue();
    return described;
  }

  FailureOr<int64_t> exportKernel(plan::LaunchOp launch) {
    auto kernel = symbols.lookupNearestSymbolFrom<LLVM::LLVMFuncOp>(
        launch, launch.getKernel());
    if (!kernel)
      return launch.emitOpError("expected a kernel in the llvm dialect");
    auto blocks = kernel->getAttrOfType<ExprAttr>(plan::kBlocksAttr);
    auto shared = kernel->getAttrOfType<IntegerAttr>(plan::kSharedBytesAttr);
    auto scalars = kernel->getAttrOfType<ExprsAttr>(plan::kScalarsAttr);
    auto threads = kernel->getAttrOfType<IntegerAttr>(plan::kThreadsAttr);
    auto maps = kernel->getAttrOfType<ArrayAttr>(plan::kTensorMapsAttr);
    auto traffic = kernel->getAttrOfType<ExprsAttr>(plan::kTrafficAttr);
    auto mapsOperand = [&](Attribute entry) {
      auto map = dyn_cast<plan::TensorMapAttr>(entry);
      return map && map.getBuffer() < launch->getNumOperands();
    };
    if (!blocks || !blocks.getValue().isSymbolicOrConstant() || !shared ||
        !scalars || !threads || !maps || !llvm::all_of(maps, mapsOperand) ||
        kernel.getNumArguments() !=
            launch->getNumOperands() + maps.size() + scalars.getValues().size())
      return launch.emitOpError("does not match its kernel's parameters");
    auto [known, isNew] = kernelIds.try_emplace(kernel, kernels.size());
    if (isNew)
      kernels.push_back(json::Object{
          {"name", toText(kernel.getName())},
          {"blocks", toJson(blocks.getValue())},
          {"threads", threads.getValue().getLimitedValue()},
          {"overlaps", kernel->hasAttr(plan::kOverlapsAttr)},
          {"tensor_maps", toJson(maps)},
          {"traffic", traffic ? toJson(traffic.getValues()) : json::Array()},
          {"shared_bytes", shared.getValue().getLimitedValue()},
          {"scalars", toJson(scalars.getValues())}});
    return known->second;
  }

  FailureOr<json::Object> exportStep(Operation *op) {
    if (!isa_and_present<plan::PlanDialect>(op->getDialect()))
      return op->emitOpError("is not a step of a plan");
    if (!isa<plan::ViewOp>(op))
      for (Value result : op->getResults())
        define(result);
    json::Object step{{"operands", getIds(op->getOperands())},
                      {"results", getIds(op->getResults())}};
    if (isa<plan::LaunchOp, plan::MatmulOp, plan::CallOp>(op))
      step["source"] = getSource(op);
    if (auto call = dyn_cast<plan::CallOp>(op)) {
      step["id"] = static_cast<int64_t>(call.getId());
      step["capturable"] = call.getCapturable();
      step["callee"] = toText(call.getCallee());
      step["reason"] = toText(call.getReason());
    } else if (auto alloc = dyn_cast<plan::AllocOp>(op)) {
      step["internal"] = alloc.getInternal();
    } else if (auto launch = dyn_cast<plan::LaunchOp>(op)) {
      FailureOr<int64_t> kernel = exportKernel(launch);
      if (failed(kernel))
        return failure();
      step["id"] = *kernel;
      if (std::optional<StringRef> reason = launch.getCopy())
        step["reason"] = toText(*reason);
    }
    return step;
  }

  SymbolTableCollection symbols;
  json::Array values, kernels;
  DenseMap<Value, int64_t> ids;
  DenseMap<Operation *, int64_t> kernelIds;
};
} // namespace

FailureOr<json::Object> mlir::xopt::exportPlan(ModuleOp module) {
  auto entries = llvm::to_vector(module.getOps<func::FuncOp>());
  auto isEntry = [&](func::FuncOp entry) {
    return entry.getBody().hasOneBlock() &&
           (entry == entries.front() || entry->hasAttr(kBucketsAttr));
  };
  if (entries.empty() || !llvm::all_of(entries, isEntry))
    return module.emitError("expected a plan: one func.func of one block, and "
                            "then those of its buckets");
  return Exporter().run(entries);
}
