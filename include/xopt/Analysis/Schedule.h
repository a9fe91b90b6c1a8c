// How a kernel's work divides among threads, for each kernel family. A kernel
// is legal exactly if it has a schedule.

#ifndef XOPT_ANALYSIS_SCHEDULE_H
#define XOPT_ANALYSIS_SCHEDULE_H

#include "xopt/Analysis/Products.h"

#include <variant>

namespace mlir::xopt {

/// The rows of a product's left operand, of a row op, or of one of attention's
/// requests for one kv head. Null for any other op.
AffineExpr getRows(Operation *op);
/// That count if it is fixed, or else the op's `kMostRowsAttr`.
std::optional<int64_t> getMostRows(Operation *op);

/// Every root has `count` elements. Each is computed on its own or, for a
/// rotary embedding, with the one `pairDistance` away, so that both can be
/// overwritten.
struct MapSchedule {
  AffineExpr count;
  int64_t pairDistance = 0;
};

/// The first element of a pair, where pairs lie `distance` apart.
inline AffineExpr getPairStart(AffineExpr pair, int64_t distance) {
  return pair.floorDiv(distance) * (2 * distance) + pair % distance;
}

/// A team of threads reduces each row. A root has one element for each row, or
/// one for each element of each row.
struct RowSchedule {
  AffineExpr rows, columns;
  /// Producers come first.
  SmallVector<Operation *> rowOps;
  /// Only the roots with an element for each row need what is reduced, so
  /// several blocks can share a row.
  bool isOnePass = false;
  /// For the row ops' inputs and the roots that do not lie row by row: the
  /// position of each element, where `d0` is its row and `d1` its column.
  llvm::SmallMapVector<Operation *, AffineExpr, 1> inputOrders = {};
  llvm::SmallMapVector<Value, AffineExpr, 1> rootOrders = {};

  bool isPerRow(Value root) const {
    return getNumElements(getDomain(root)) == rows;
  }
  /// Row by row, unless an `order` is given.
  AffineExpr getPosition(IndexSpace &space, AffineExpr row, AffineExpr column,
                         AffineExpr order = nullptr) const;
};

/// Whether a row op's rows are so few and long that a block for each would
/// leave most of the chip idle.
bool hasLongRows(Operation *op);

/// A few vectors times some matrices, with a prologue that computes the vectors
/// and an epilogue that computes the roots.
struct ProductSchedule {
  /// These are the same for all weights.
  int64_t getWeightBytes() const { return weights.front().second.getBytes(); }
  bool isAcross() const { return weights.front().second.isAcross(); }
  bool usesTensorCores() const { return mostVectors > 1 || isAcross(); }

  Value vectors;
  int64_t mostVectors = 0, depth = 0;
  /// Whether any op computes the vectors, and those among them that are row
  /// ops.
  bool hasPrologue = false;
  RowSchedule prologue;
  llvm::SmallMapVector<Operation *, Weights, 4> weights;
  SmallVector<ProductSection, 3> sections;
  /// For each product's result, how many of its columns are computed.
  DenseMap<Value, int64_t> columnsComputed;
};

/// The one root is computed from attention's result, element by element.
struct AttentionSchedule {
  Operation *op;
};

/// The rows of a tensor core's tile. A row is one head of one query, and a tile
/// holds rows that share their keys.
constexpr int64_t kFragmentRows = 16;

/// Maps and short rows over different counts of elements, which do not need
/// each other. Each part has its own blocks of one launch.
struct PartsSchedule {
  SmallVector<Kernel, 2> parts;
};

using Schedule = std::variant<MapSchedule, RowSchedule, ProductSchedule,
                              AttentionSchedule, PartsSchedule>;

std::optional<Schedule> getSchedule(const Kernel &kernel);

/// Whether the kernel may store `root` over its operand `input`: each element
/// of `input` that counts is read only by the thread that overwrites it.
bool canOverwrite(const Kernel &kernel, Value input, Value root);

} // namespace mlir::xopt

#endif // XOPT_ANALYSIS_SCHEDULE_H
