#include "Plan.h"

#include <nlohmann/json.hpp>

#include <fstream>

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

Shape Value::getShape(Symbols symbols) const {
  return {type->name, evaluate(sizes, symbols), evaluate(strides, symbols)};
}

int64_t Value::getSpanBytes(Symbols symbols) const {
  int64_t last = 0;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    int64_t size = sizes[dim].evaluate(symbols);
    if (size == 0)
      return 0;
    last += (size - 1) * strides[dim].evaluate(symbols);
  }
  return (last + 1) * type->getBytes();
}

namespace {
class Reader {
public:
  explicit Reader(Plan &plan) : plan(plan) {}

  void read(const json &root) {
    plan.arch = root.at("arch");
    plan.isEmulated = root.at("emulated");
    for (const json &value : root.at("values"))
      plan.values.push_back(readValue(value));
    for (const json &argument : root.at("arguments"))
      readArgument(argument);
    for (const json &kernel : root.at("kernels"))
      plan.kernels.push_back({kernel.at("name"), readExpr(kernel.at("blocks")),
                              kernel.at("threads"), kernel.at("shared_bytes"),
                              readTensorMaps(kernel.at("tensor_maps")),
                              readExprs(kernel.at("scalars"))});
    for (const json &step : root.at("steps"))
      plan.steps.push_back(readStep(step));
    root.at("results").get_to(plan.results);
  }

private:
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
    for (const ElementType &type : getElementTypes())
      if (described.value("type", "") == type.name)
        value.type = &type;
    if (value.type) {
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
    bool isTensor = plan.values.at(plan.parameters.size()).type != nullptr;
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
    return {kKinds.at(step.at("op")), step.value("id", int64_t{0}),
            step.at("operands"), step.at("results")};
  }

  Plan &plan;
};
} // namespace

Plan::Plan(const std::filesystem::path &path) {
  try {
    Reader(*this).read(json::parse(std::ifstream(path)));
  } catch (const std::exception &error) {
    throw Error("cannot read " + path.string() + ": " + error.what());
  }
}
