#ifndef XOPT_LIB_TRANSFORMS_COPIES_CONFLICTS_H
#define XOPT_LIB_TRANSFORMS_COPIES_CONFLICTS_H

#include "xopt/Dialect/Xopt/Windows.h"

#include <map>

namespace mlir::xopt {

/// Windows count elements, so they compare only between elements of one width.
bool haveEqualWidth(Value a, Value b);

/// Proofs are slow and a model repeats its layers, so each answer is
/// remembered.
class Conflicts {
public:
  /// Whether storing `result` in the memory that `read` reads could change what
  /// it gets. The reader is the writer, or runs after it.
  bool contains(OpOperand &read, OpResult result);

private:
  /// A question, spelled in uniqued pointers and numbers.
  using Key = SmallVector<uintptr_t, 32>;

  bool overlaps(OpOperand &read, OpResult result);
  bool overwritesSafely(FusionOp fusion, unsigned input, unsigned result);

  std::map<Key, bool> overlapping, safe;
};

} // namespace mlir::xopt

#endif // XOPT_LIB_TRANSFORMS_COPIES_CONFLICTS_H
