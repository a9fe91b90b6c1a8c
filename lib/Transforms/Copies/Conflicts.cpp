#include "Conflicts.h"

#include "xopt/Analysis/Schedule.h"

using namespace mlir;
using namespace mlir::xopt;

bool xopt::haveEqualWidth(Value a, Value b) {
  return getElementBytes(a.getType()) == getElementBytes(b.getType());
}

static uintptr_t identify(auto uniqued) {
  return reinterpret_cast<uintptr_t>(uniqued.getAsOpaquePointer());
}

bool Conflicts::overlaps(OpOperand &read, OpResult result) {
  Windows reads = getReadWindows(read), writes = getWrittenWindows(result);
  Key key{identify(result.getType()), reads.size()};
  for (const Window &window : llvm::concat<Window>(reads, writes)) {
    key.append({identify(window.position), window.extents.size()});
    for (AffineExpr extent : window.extents)
      key.push_back(identify(extent));
  }
  auto [answer, isNew] = overlapping.try_emplace(std::move(key));
  if (isNew)
    answer->second = !areDisjoint(reads, writes, getSizes(result));
  return answer->second;
}

bool Conflicts::overwritesSafely(FusionOp fusion, unsigned input,
                                 unsigned result) {
  Block &body = *fusion.getBody();
  Key key{input, result};
  llvm::SmallDenseMap<Value, unsigned, 16> numbers;
  auto define = [&](ValueRange values) {
    key.push_back(values.size());
    for (Value value : values) {
      numbers.try_emplace(value, numbers.size());
      key.push_back(identify(value.getType()));
    }
  };
  define(body.getArguments());
  for (Operation &op : body) {
    key.append({identify(op.getName()), identify(op.getAttrDictionary()),
                op.getNumOperands()});
    for (Value operand : op.getOperands())
      key.push_back(numbers.lookup(operand));
    define(op.getResults());
  }
  auto [answer, isNew] = safe.try_emplace(std::move(key));
  if (isNew) {
    Kernel kernel = Kernel::of(body);
    answer->second =
        canOverwrite(kernel, body.getArgument(input), kernel.roots[result]);
  }
  return answer->second;
}

bool Conflicts::contains(OpOperand &read, OpResult result) {
  if (!haveEqualWidth(read.get(), result))
    return true;
  if (!overlaps(read, result))
    return false;
  auto fusion = dyn_cast<FusionOp>(read.getOwner());
  return !fusion || fusion != result.getOwner() || isOverwritten(read) ||
         !overwritesSafely(fusion, read.getOperandNumber(),
                           result.getResultNumber());
}
