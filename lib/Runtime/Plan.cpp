#include "Plan.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <ranges>
#include <set>

using namespace xopt;
using nlohmann::json;

int64_t Expr::compute(Symbols symbols) const {
  if (kind == Kind::Symbol)
    return symbols[value];
  int64_t lhs = operands[0].evaluate(symbols);
  int64_t rhs = operands[1].evaluate(symbols);
  if (kind == Kind::Add)
    return lhs + rhs;
  if (kind == Kind::Mul)
    return lhs * rhs;
  // Only an empty tensor has a divisor of zero.
  if (rhs <= 0)
    return 0;
  int64_t rest = (lhs % rhs + rhs) % rhs;
  return kind == Kind::Mod ? rest : (lhs - rest) / rhs;
}

std::vector<int64_t> xopt::evaluate(std::span<const Expr> exprs,
                                    Symbols symbols) {
  std::vector<int64_t> values;
  values.reserve(exprs.size());
  for (const Expr &expr : exprs)
    values.push_back(expr.evaluate(symbols));
  return values;
}

std::span<const ElementType> xopt::getElementTypes() {
  static constexpr auto kTypes = std::to_array<ElementType>({
      {"f64", {kDLFloat, 64, 1}},
      {"f32", {kDLFloat, 32, 1}},
      {"f16", {kDLFloat, 16, 1}},
      {"bf16", {kDLBfloat, 16, 1}},
      {"i1", {kDLBool, 8, 1}},
      {"ui8", {kDLUInt, 8, 1}},
      {"i8", {kDLInt, 8, 1}},
      {"i16", {kDLInt, 16, 1}},
      {"i32", {kDLInt, 32, 1}},
      {"i64", {kDLInt, 64, 1}},
  });
  return kTypes;
}

const ElementType &xopt::findElementType(std::string_view name) {
  for (const ElementType &type : getElementTypes())
    if (name == type.name)
      return type;
  throw Error("unknown element type " + std::string(name));
}

Shape Value::getShape(Symbols symbols) const {
  return {type, evaluate(sizes, symbols), evaluate(strides, symbols)};
}

static int64_t getSpan(size_t rank, auto getSize, auto getStride) {
  int64_t last = 0;
  for (size_t dim = 0; dim < rank; ++dim) {
    int64_t size = getSize(dim);
    if (size == 0)
      return 0;
    last += (size - 1) * getStride(dim);
  }
  return last + 1;
}

int64_t Shape::getSpanBytes() const {
  return type->getBytes() * getSpan(
                                sizes.size(),
                                [&](size_t dim) { return sizes[dim]; },
                                [&](size_t dim) { return strides[dim]; });
}

int64_t Value::getSpanBytes(Symbols symbols) const {
  return type->getBytes() *
         getSpan(
             sizes.size(),
             [&](size_t dim) { return sizes[dim].evaluate(symbols); },
             [&](size_t dim) { return strides[dim].evaluate(symbols); });
}

Slot Entry::getOwner(Slot slot) const {
  while (std::optional<Slot> base = values.at(slot).base)
    slot = *base;
  return slot;
}

size_t Plan::chooseEntry(Symbols symbols) const {
  // The buckets are a grid in order, so the first that fits is least in each
  // size.
  std::vector<int64_t> sizes = evaluate(bucketed, symbols);
  if (std::ranges::count(sizes, 0) != 0)
    return 0;
  auto found = std::find_if(
      buckets.lower_bound(sizes), buckets.end(), [&](const auto &bucket) {
        return std::ranges::equal(sizes, bucket.first, std::less_equal());
      });
  return found == buckets.end() ? 0 : found->second;
}

static void collectSymbols(const Expr &expr, std::set<int64_t> &symbols) {
  if (expr.kind == Expr::Kind::Symbol)
    symbols.insert(expr.value);
  for (const Expr &operand : expr.operands)
    collectSymbols(operand, symbols);
}

/// Works out what recording the entry's graphs depends on.
static void prepareForGraphs(Entry &entry, size_t arguments) {
  using enum Step::Kind;
  std::set<int64_t> symbols;
  for (Step &step : entry.steps) {
    entry.hasProducts |= step.kind == Matmul;
    if (step.kind != Matmul && step.kind != CapturableCall)
      continue;
    for (Slot slot : step.operands) {
      Slot owner = entry.getOwner(slot);
      step.isOnFreshMemory |=
          owner >= arguments && !entry.values[owner].isInternal;
      for (const auto *exprs :
           {&entry.values[slot].sizes, &entry.values[slot].strides})
        for (const Expr &expr : *exprs)
          collectSymbols(expr, symbols);
    }
  }
  for (int64_t symbol : symbols)
    entry.exactSizes.push_back({Expr::Kind::Symbol, symbol, {}});
}

static void findLastUses(Entry &entry, size_t arguments) {
  std::set<Slot> needed;
  for (Slot result : entry.results)
    needed.insert(entry.getOwner(result));
  for (Step &step : std::views::reverse(entry.steps))
    for (Slot operand : step.operands)
      if (Slot owner = entry.getOwner(operand);
          owner < arguments && needed.insert(owner).second)
        step.lastUses.push_back(owner);
}

namespace {
class Reader {
public:
  explicit Reader(Plan &plan) : plan(plan) {}

  void read(const json &root) {
    plan.arch = root.at("arch");
    plan.isEmulated = root.at("emulated");
    plan.bucketed = readExprs(root.at("bucketed"));
    for (const json &entry : root.at("entries"))
      readEntry(entry, root.at("arguments").size());
    for (const json &argument : root.at("arguments"))
      readArgument(argument);
    for (const json &kernel : root.at("kernels"))
      plan.kernels.push_back({kernel.at("name"), readExpr(kernel.at("blocks")),
                              kernel.at("threads"), kernel.at("shared_bytes"),
                              readTensorMaps(kernel.at("tensor_maps")),
                              readExprs(kernel.at("scalars")),
                              kernel.value("overlaps", false)});
  }

private:
  void readEntry(const json &described, size_t arguments) {
    for (const json &capacities : described.at("buckets"))
      plan.buckets[capacities] = plan.entries.size();
    Entry &entry = plan.entries.emplace_back();
    for (const json &value : described.at("values"))
      entry.values.push_back(readValue(value));
    for (const json &step : described.at("steps")) {
      entry.steps.push_back(readStep(step));
      if (step.value("internal", false)) {
        entry.internals.push_back(entry.steps.back().results.at(0));
        entry.values.at(entry.internals.back()).isInternal = true;
      }
    }
    described.at("results").get_to(entry.results);
    prepareForGraphs(entry, arguments);
    findLastUses(entry, arguments);
  }

  size_t readSymbol(const json &number) {
    size_t symbol = number;
    plan.numSymbols = std::max(plan.numSymbols, symbol + 1);
    return symbol;
  }

  Expr readExpr(const json &expr) {
    using enum Expr::Kind;
    static const std::map<std::string, Expr::Kind> kKinds{
        {"+", Add}, {"*", Mul}, {"/", Div}, {"%", Mod}};
    if (expr.is_number())
      return {Constant, expr, {}};
    if (expr.at(0) == "s")
      return {Symbol, static_cast<int64_t>(readSymbol(expr.at(1))), {}};
    return {
        kKinds.at(expr.at(0)), 0, {readExpr(expr.at(1)), readExpr(expr.at(2))}};
  }

  std::vector<Expr> readExprs(const json &list) {
    std::vector<Expr> exprs;
    for (const json &expr : list)
      exprs.push_back(readExpr(expr));
    return exprs;
  }

  std::vector<TensorMapPlan> readTensorMaps(const json &list) {
    std::vector<TensorMapPlan> maps;
    for (const json &map : list)
      maps.push_back({map.at("buffer"), readExpr(map.at("offset")),
                      readExprs(map.at("sizes")), readExprs(map.at("strides")),
                      readExprs(map.at("box"))});
    return maps;
  }

  Value readValue(const json &described) {
    Value value;
    if (described.contains("type")) {
      value.type = &findElementType(described.at("type").get<std::string>());
      value.sizes = readExprs(described.at("sizes"));
      value.strides = readExprs(described.at("strides"));
    }
    if (described.contains("base")) {
      value.base = described.at("base");
      value.offset = readExpr(described.at("offset"));
    }
    return value;
  }

  void readArgument(const json &argument) {
    using enum ArgumentKind;
    bool isTensor =
        plan.entries.at(0).values.at(plan.parameters.size()).type != nullptr;
    std::optional<size_t> symbol;
    if (argument.contains("symbol"))
      symbol = readSymbol(argument.at("symbol"));
    plan.parameters.push_back({argument.at("name"), argument.at("written"),
                               argument.at("aligned"), symbol});
    plan.argumentKinds.push_back(isTensor ? Tensor : symbol ? Integer : Object);
  }

  static Step readStep(const json &step) {
    using enum Step::Kind;
    static const std::map<std::string, Step::Kind> kKinds{
        {"alloc", Alloc}, {"free", Free},     {"view", View},
        {"clear", Clear}, {"launch", Launch}, {"matmul", Matmul},
        {"call", Call}};
    return {step.value("capturable", false) ? CapturableCall
                                            : kKinds.at(step.at("op")),
            step.value("id", int64_t{0}), step.at("operands"),
            step.at("results")};
  }

  Plan &plan;
};
} // namespace

Plan::Plan(std::string_view text) {
  try {
    Reader(*this).read(json::parse(text));
  } catch (const std::exception &error) {
    throw Error(std::string("cannot read a plan: ") + error.what());
  }
}
