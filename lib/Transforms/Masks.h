#ifndef XOPT_LIB_TRANSFORMS_MASKS_H
#define XOPT_LIB_TRANSFORMS_MASKS_H

#include "xopt/Dialect/Xopt/XoptOps.h"

namespace mlir::xopt {

/// Moves what it can of the op's bias into its ranges of keys.
void turnMaskIntoRanges(AttentionOp op);

} // namespace mlir::xopt

#endif // XOPT_LIB_TRANSFORMS_MASKS_H
