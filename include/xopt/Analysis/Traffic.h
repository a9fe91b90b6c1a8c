#ifndef XOPT_ANALYSIS_TRAFFIC_H
#define XOPT_ANALYSIS_TRAFFIC_H

#include "xopt/Analysis/Reads.h"

namespace mlir::xopt {

/// The bytes that a kernel moves if it reads each element once. Attention
/// counts all keys that it has room for, since how many it reads is data.
struct Traffic {
  static Traffic of(const Kernel &kernel, ValueRange inputs);

  AffineExpr read, written;
};

} // namespace mlir::xopt

#endif // XOPT_ANALYSIS_TRAFFIC_H
