// How a kernel's work divides among threads, for each kernel family. A kernel
// is legal exactly if it has a schedule.

#ifndef XOPT_ANALYSIS_SCHEDULE_H
#define XOPT_ANALYSIS_SCHEDULE_H

#include "xopt/Analysis/Reads.h"

#include "llvm/ADT/SmallBitVector.h"

#include <variant>

namespace mlir::xopt {

/// The rows of a product's left operand, of a row op, or of one of attention's
/// requests for one kv head. Null for any other op.
AffineExpr getRows(Operation *op);
/// That count if it is fixed, or else the op's `kMostRowsAttr`.
std::optional<int64_t> getMostRows(Operation *op);

/// Past this many rows, multiply-adds rather than memory set a product's pace.
constexpr int64_t kMaxVectors = 4;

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

/// Roots that are computed from the same rows of weights. Each of `items`
/// covers one column of each root, or two that lie `pairDistance` apart.
struct MatvecSection {
  SmallVector<Value> roots;
  /// The dimensions of each root's domain that pick one of the vectors.
  SmallVector<llvm::SmallBitVector> vectorDims;
  int64_t items = 0;
  int64_t pairDistance = 0;
};

/// A few vectors times some matrices, with a prologue that computes the vectors
/// and an epilogue that computes the roots.
struct MatvecSchedule {
  Value vectors;
  int64_t mostVectors = 0;
  /// Set if each block computes the vectors into shared memory first.
  std::optional<RowSchedule> prologue;
  SmallVector<MatvecSection> sections;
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

using Schedule =
    std::variant<MapSchedule, RowSchedule, MatvecSchedule, AttentionSchedule>;

std::optional<Schedule> getSchedule(const Kernel &kernel);

/// How many vectors a root of a section has. Each gets a thread of its own.
AffineExpr countVectors(const MatvecSection &section, Value root);

/// The elements of the roots' domains that one thread stores for one item of a
/// section. Each `tensor` is a root. `addVector` gives the thread's vector
/// among so many, and is by default a new dim.
SmallVector<Element>
getOutputs(IndexSpace &space, const MatvecSection &section, AffineExpr item,
           function_ref<AffineExpr(AffineExpr)> addVector = nullptr);

/// An element of a product, with its row and column.
struct Sum {
  Element element;
  AffineExpr vector, column;
};
SmallVector<Sum> getSums(IndexSpace &space, const Kernel &kernel,
                         const Trace &trace);

/// The distinct columns of products that a trace needs.
SmallVector<std::pair<MatmulOp, AffineExpr>>
getColumns(IndexSpace &space, const Kernel &kernel, const Trace &trace);

/// Whether the kernel may store `root` over its operand `input`: each element
/// of `input` that counts is read only by the thread that overwrites it.
bool canOverwrite(const Kernel &kernel, Value input, Value root);

} // namespace mlir::xopt

#endif // XOPT_ANALYSIS_SCHEDULE_H
