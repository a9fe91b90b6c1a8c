#ifndef XOPT_OPS_TD
#define XOPT_OPS_TD

include "xopt/Dialect/Xopt/XoptBase.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

include "xopt/Dialect/Xopt/PrimitiveOps.td"
include "xopt/Dialect/Xopt/ModelOps.td"
include "xopt/Dialect/Xopt/StepOps.td"

#endif // XOPT_OPS_TD
