#ifndef XOPT_LIB_RUNTIME_CAPI_FORMULA_H
#define XOPT_LIB_RUNTIME_CAPI_FORMULA_H

#include "xopt/Runtime/Runtime.h"

#include <nlohmann/json_fwd.hpp>

namespace xopt {

/// The value of what `importer/formulas.py` describes. An integer input is a
/// tensor of no dimension. Throws an `ArgumentError` if the inputs give none.
int64_t evaluateFormula(const nlohmann::json &formula,
                        std::span<const Argument> inputs);

} // namespace xopt

#endif // XOPT_LIB_RUNTIME_CAPI_FORMULA_H
