// The copies that `xopt-eliminate-copies` has to keep.

#ifndef XOPT_LIB_TRANSFORMS_COPIES_COPIES_H
#define XOPT_LIB_TRANSFORMS_COPIES_COPIES_H

#include "xopt/Dialect/Xopt/Windows.h"

namespace mlir::xopt {

/// Copies `source` just before `op`, into `dest` if one is given.
Value createCopy(Operation *op, Value source, const Twine &reason,
                 Value dest = nullptr);

/// Saves, just before `writer`, only the part of what a kernel reads that is
/// `written`. Fails if that is everything, or if the kernel cannot piece the
/// old value together.
LogicalResult saveOverwritten(OpOperand &read, Operation *writer,
                              ArrayRef<Window> written, const Twine &reason);

} // namespace mlir::xopt

#endif // XOPT_LIB_TRANSFORMS_COPIES_COPIES_H
