#ifndef XOPT_DIALECT_XOPT_XOPTOPS_H
#define XOPT_DIALECT_XOPT_XOPTOPS_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/TensorEncoding.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "xopt/Support/IndexSpace.h"

namespace mlir::xopt {

constexpr StringLiteral kStridesAttr = "xopt.strides";
constexpr StringLiteral kUnalignedAttr = "xopt.unaligned";
constexpr StringLiteral kNameAttr = "xopt.name";
constexpr StringLiteral kSymbolAttr = "xopt.symbol";
constexpr StringLiteral kUpdatesAttr = "xopt.updates";
constexpr StringLiteral kBucketedAttr = "xopt.bucketed";
/// On an entry: the symbols that pick a bucket, and the capacities of each
/// bucket that it serves. Set by `xopt-specialize-buckets`, as is the next.
constexpr StringLiteral kBucketSymbolsAttr = "xopt.bucket_symbols";
constexpr StringLiteral kBucketsAttr = "xopt.buckets";
/// On a product, a row op or attention: a bound on its symbolic count of rows.
constexpr StringLiteral kMostRowsAttr = "xopt.most_rows";
/// On a function: its ties hold in memory. Set by `xopt-eliminate-copies`.
constexpr StringLiteral kInPlaceAttr = "xopt.in_place";
/// On a scatter or a call: its results' layouts, so that finding one does not
/// take a walk back along every earlier update. Set by `xopt-fuse`.
constexpr StringLiteral kLayoutsAttr = "xopt.layouts";

constexpr unsigned kMaxSymbols = 256;
constexpr int64_t kMaxHeadSize = 256;

/// Whether `type` is a ranked tensor type in which each `?` has an expression.
bool hasNamedSizes(Type type);
bool isSupportedElementType(Type type);

/// The bytes that an element takes in memory.
int64_t getElementBytes(Type type);

/// These take tensors with named sizes.
Exprs getSizes(Type type);
inline Exprs getSizes(Value tensor) { return getSizes(tensor.getType()); }
AffineExpr getNumElements(Value tensor);
RankedTensorType getTensorType(ArrayRef<AffineExpr> sizes, Type elementType);

/// The operand that `value` updates, or null.
OpOperand *getTiedOperand(Value value);

/// Whether a scatter, a call or a fusion overwrites this operand.
bool isOverwritten(OpOperand &use);

/// Hooks for the generated code.
LogicalResult verifyTies(Operation *op);
OpOperand *lookUpTie(Operation *op, DenseI64ArrayAttr ties, unsigned result);
ParseResult parseExpr(AsmParser &parser, AffineExpr &expr);
ParseResult parseSizes(AsmParser &parser, Exprs &sizes);
ParseResult parseSameTypes(OpAsmParser &parser, Type &first, Type &second);
ParseResult parseAttentionTypes(OpAsmParser &parser, Type &query, Type &key,
                                Type &value, Type &result);
void printSameTypes(OpAsmPrinter &printer, Operation *op, Type first,
                    Type second);
void printAttentionTypes(OpAsmPrinter &printer, Operation *op, Type query,
                         Type key, Type value, Type result);
void printExpr(AsmPrinter &printer, AffineExpr expr);
void printSizes(AsmPrinter &printer, ArrayRef<AffineExpr> sizes);

} // namespace mlir::xopt

#include "xopt/Dialect/Xopt/XoptDialect.h.inc"
#include "xopt/Dialect/Xopt/XoptEnums.h.inc"
#include "xopt/Dialect/Xopt/XoptInterfaces.h.inc"

#define GET_ATTRDEF_CLASSES
#include "xopt/Dialect/Xopt/XoptAttrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "xopt/Dialect/Xopt/XoptTypes.h.inc"
#define GET_OP_CLASSES
#include "xopt/Dialect/Xopt/XoptOps.h.inc"

#endif // XOPT_DIALECT_XOPT_XOPTOPS_H
