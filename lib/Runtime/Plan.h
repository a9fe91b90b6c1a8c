// A bundle's `plan.json`.

#ifndef XOPT_LIB_RUNTIME_PLAN_H
#define XOPT_LIB_RUNTIME_PLAN_H

#include "xopt/Runtime/Runtime.h"

#include <map>
#include <string>

namespace xopt {

using Symbols = std::span<const int64_t>;

struct Expr {
  enum class Kind : uint8_t { Constant, Symbol, Add, Mul, Div, Mod };

  int64_t evaluate(Symbols symbols) const {
    return kind == Kind::Constant ? value : compute(symbols);
  }
  int64_t compute(Symbols symbols) const;

  Kind kind = Kind::Constant;
  /// The constant, or the symbol's number.
  int64_t value = 0;
  std::vector<Expr> operands;
};

std::vector<int64_t> evaluate(std::span<const Expr> exprs, Symbols symbols);

std::span<const ElementType> getElementTypes();
const ElementType &findElementType(std::string_view name);

struct Value {
  Shape getShape(Symbols symbols) const;
  int64_t getSpanBytes(Symbols symbols) const;

  /// Null unless the value is a buffer.
  const ElementType *type = nullptr;
  std::vector<Expr> sizes, strides;
  /// For a view: the value that it is part of, and where in bytes.
  std::optional<Slot> base;
  Expr offset;
  bool isInternal = false;
};

struct Parameter {
  std::string name;
  bool isWritten, isAligned;
  std::optional<size_t> symbol;
};

struct TensorMapPlan {
  /// Which of the kernel's buffers it describes.
  size_t buffer;
  Expr offset;
  std::vector<Expr> sizes, strides, box;
};

struct Kernel {
  std::string name;
  Expr blocks;
  unsigned threads, sharedBytes;
  std::vector<TensorMapPlan> tensorMaps;
  std::vector<Expr> scalars;
  /// It waits by itself for the launch before it.
  bool overlaps;
};

struct Step {
  enum class Kind : uint8_t {
    Alloc,
    Free,
    Clear,
    View,
    Launch,
    Matmul,
    Call,
    CapturableCall
  };

  Kind kind;
  /// The kernel, or the host's call.
  int64_t id;
  std::vector<Slot> operands, results;
  /// Whether an operand is allocated anew in each call.
  bool isOnFreshMemory = false;
  /// The arguments that no later step and no result needs.
  std::vector<Slot> lastUses = {};
};

struct Entry {
  /// The value that `slot` is, or is a view of.
  Slot getOwner(Slot slot) const;

  /// The arguments come first.
  std::vector<Value> values;
  std::vector<Step> steps;
  std::vector<Slot> results, internals;
  /// The symbols in the shapes of products and capturable calls.
  std::vector<Expr> exactSizes;
  bool hasProducts = false;
};

struct Plan {
  explicit Plan(std::string_view text);

  /// That of the smallest bucket that holds the sizes, or else the dynamic one.
  size_t chooseEntry(Symbols symbols) const;
  /// What any entry takes.
  const Value &getArgument(size_t index) const {
    return entries.front().values[index];
  }

  std::string arch;
  bool isEmulated;
  size_t numSymbols = 0;
  std::vector<Parameter> parameters;
  std::vector<ArgumentKind> argumentKinds;
  std::vector<Kernel> kernels;
  /// The dynamic entry comes first.
  std::vector<Entry> entries;
  /// The sizes that pick a bucket, and for each bucket's capacities its entry.
  std::vector<Expr> bucketed;
  std::map<std::vector<int64_t>, size_t> buckets;
};

/// Checks the arguments against the plan, and returns the symbols' values.
std::vector<int64_t> bindArguments(const Plan &plan, DLDevice device,
                                   std::span<const Argument> arguments);

inline char *getData(const DLTensor &tensor) {
  return static_cast<char *>(tensor.data) + tensor.byte_offset;
}

} // namespace xopt

#endif // XOPT_LIB_RUNTIME_PLAN_H
