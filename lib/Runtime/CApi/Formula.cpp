#include "Formula.h"

#include "../Plan.h"

#include <nlohmann/json.hpp>

using namespace xopt;
using nlohmann::json;

static int64_t readSource(const std::string &kind, const json &formula,
                          std::span<const Argument> inputs) {
  size_t index = formula.at(1);
  if (index >= inputs.size())
    throw Error("a formula names no input");
  const DLTensor &tensor = inputs[index].tensor;
  if (kind == "offset")
    return 0;
  if (kind != "input") {
    int dim = formula.at(2);
    if (dim < 0 || dim >= tensor.ndim)
      throw ArgumentError("a tensor has too few dimensions");
    return (kind == "size" ? tensor.shape : tensor.strides)[dim];
  }
  if (tensor.ndim != 0 || tensor.device.device_type != kDLCPU || !tensor.data ||
      tensor.dtype.code != kDLInt || tensor.dtype.bits != 64)
    throw ArgumentError("expected an integer to be an int64 tensor on the CPU "
                        "with no dimension");
  return *reinterpret_cast<const int64_t *>(getData(tensor));
}

/// Rounds down, as Python does.
static int64_t divide(int64_t lhs, int64_t rhs) {
  if (rhs == 0)
    throw ArgumentError("a size is divided by zero");
  return lhs / rhs - (lhs % rhs != 0 && (lhs < 0) != (rhs < 0));
}

int64_t xopt::evaluateFormula(const json &formula,
                              std::span<const Argument> inputs) {
  using Operator = std::function<int64_t(int64_t, int64_t)>;
  static const std::map<std::string, Operator> kOperators{
      {"+", std::plus()},
      {"*", std::multiplies()},
      {"//", divide},
      {"%", [](int64_t a, int64_t b) { return a - divide(a, b) * b; }},
      {"==", std::equal_to()},
      {"!=", std::not_equal_to()},
      {"<", std::less()},
      {"<=", std::less_equal()},
      {">", std::greater()},
      {">=", std::greater_equal()},
      {"and", std::logical_and()},
      {"or", std::logical_or()},
      {"max", [](int64_t a, int64_t b) { return std::max(a, b); }},
      {"min", [](int64_t a, int64_t b) { return std::min(a, b); }}};
  if (formula.is_number())
    return formula;
  const auto &name = formula.at(0).get_ref<const std::string &>();
  auto found = kOperators.find(name);
  if (found == kOperators.end())
    return readSource(name, formula, inputs);
  int64_t value = evaluateFormula(formula.at(1), inputs);
  for (size_t i = 2; i < formula.size(); ++i)
    value = found->second(value, evaluateFormula(formula[i], inputs));
  return value;
}
