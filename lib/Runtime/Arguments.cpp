// Everything that kernels assume of their arguments is checked here.

#include "Plan.h"

#include <algorithm>

using namespace xopt;

using Sizes = std::span<const int64_t>;

static Sizes getSizes(const DLTensor &tensor) {
  return {tensor.shape, static_cast<size_t>(tensor.ndim)};
}
static Sizes getStrides(const DLTensor &tensor) {
  return {tensor.strides, static_cast<size_t>(tensor.ndim)};
}

static std::string toString(Sizes sizes) {
  std::string text;
  for (int64_t size : sizes)
    text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

static bool operator==(DLDataType a, DLDataType b) {
  return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

static std::string toString(DLDataType dtype) {
  for (const ElementType &type : getElementTypes())
    if (type.dlpack == dtype)
      return type.name;
  return "another type, of " + std::to_string(dtype.bits) + " bits";
}

static std::string toString(DLDevice device) {
  if (device.device_type == kDLCUDA)
    return "cuda:" + std::to_string(device.device_id);
  return device.device_type == kDLCPU ? "cpu" : "something else";
}

[[noreturn]] static void refuse(const Parameter &parameter,
                                const std::string &expected,
                                const std::string &found) {
  throw ArgumentError("argument '" + parameter.name + "': expected " +
                      expected + ", found " + found);
}

static void checkKind(const Parameter &parameter, const Value &value,
                      DLDevice device, const DLTensor &tensor) {
  if (tensor.device.device_type != device.device_type ||
      (device.device_type == kDLCUDA &&
       tensor.device.device_id != device.device_id))
    refuse(parameter, "a tensor on " + toString(device),
           toString(tensor.device));
  if (tensor.dtype != value.type->dlpack)
    refuse(parameter, value.type->name, toString(tensor.dtype));
  if (tensor.ndim != std::ssize(value.sizes))
    refuse(parameter, "rank " + std::to_string(value.sizes.size()),
           std::to_string(tensor.ndim));
}

static void checkLayout(const Parameter &parameter, const Value &value,
                        Symbols symbols, const DLTensor &tensor) {
  constexpr uintptr_t kAlignment = 16;
  Sizes sizes = getSizes(tensor), strides = getStrides(tensor);
  for (size_t dim = 0; dim < sizes.size(); ++dim)
    if (sizes[dim] != value.sizes[dim].evaluate(symbols))
      refuse(parameter, "sizes " + toString(value.getShape(symbols).sizes),
             toString(sizes));
  if (std::ranges::count(sizes, 0) != 0)
    return;
  for (size_t dim = 0; dim < sizes.size(); ++dim)
    if (sizes[dim] > 1 && strides[dim] != value.strides[dim].evaluate(symbols))
      refuse(parameter, "strides " + toString(value.getShape(symbols).strides),
             toString(strides));
  if (!tensor.data)
    refuse(parameter, "a tensor with memory", "none");
  auto address = reinterpret_cast<uintptr_t>(getData(tensor));
  if (address % value.type->getBytes() != 0)
    refuse(parameter, "aligned elements", "misaligned ones");
  if (parameter.isAligned && address % kAlignment != 0)
    throw MisalignedError("argument '" + parameter.name +
                          "' is not aligned to 16 bytes");
}

/// Whether two tensors whose byte ranges meet still share no element, as the
/// columns of one matrix do. Seen modulo some stride, each is then one run.
static bool areInterleaved(const DLTensor &a, const DLTensor &b) {
  auto getRunBytes = [](const DLTensor &tensor, int64_t period) {
    int64_t bytes = tensor.dtype.bits / 8, run = bytes;
    for (int dim = 0; dim < tensor.ndim; ++dim)
      run += (tensor.shape[dim] - 1) * (tensor.strides[dim] * bytes % period);
    return run;
  };
  return std::ranges::any_of(getStrides(a), [&](int64_t stride) {
    int64_t period = stride * a.dtype.bits / 8;
    if (period <= 0)
      return false;
    int64_t gap = ((getData(b) - getData(a)) % period + period) % period;
    return getRunBytes(a, period) <= gap &&
           gap + getRunBytes(b, period) <= period;
  });
}

static void checkOverlap(const Plan &plan, Symbols symbols,
                         std::span<const Argument> arguments) {
  struct Range {
    const char *start, *end;
    size_t index;
  };
  if (std::ranges::none_of(plan.parameters, &Parameter::isWritten))
    return;
  std::vector<Range> ranges;
  ranges.reserve(arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!plan.getArgument(i).type)
      continue;
    const char *start = getData(arguments[i].tensor);
    if (int64_t bytes = plan.getArgument(i).getSpanBytes(symbols))
      ranges.push_back({start, start + bytes, i});
  }
  std::ranges::sort(ranges, {}, &Range::start);
  for (auto a = ranges.begin(); a != ranges.end(); ++a) {
    for (auto b = a + 1; b != ranges.end() && b->start < a->end; ++b) {
      const Parameter &first = plan.parameters[a->index];
      const Parameter &second = plan.parameters[b->index];
      if ((first.isWritten || second.isWritten) &&
          !areInterleaved(arguments[a->index].tensor,
                          arguments[b->index].tensor))
        throw Error("arguments '" + first.name + "' and '" + second.name +
                    "' overlap, but the program updates '" +
                    (first.isWritten ? first : second).name +
                    "' and was compiled for separate tensors");
    }
  }
}

std::vector<int64_t> xopt::bindArguments(const Plan &plan, DLDevice device,
                                         std::span<const Argument> arguments) {
  if (arguments.size() != plan.parameters.size())
    throw Error("expected " + std::to_string(plan.parameters.size()) +
                " arguments, found " + std::to_string(arguments.size()));

  // Of several sources the last wins, and the checks hold the others to it. The
  // stride of a dimension of size 1 is arbitrary, so it never replaces one.
  std::vector<int64_t> symbols(plan.numSymbols);
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Value &value = plan.getArgument(i);
    const DLTensor &tensor = arguments[i].tensor;
    if (!value.type)
      continue;
    checkKind(plan.parameters[i], value, device, tensor);
    for (int dim = 0; dim < tensor.ndim; ++dim) {
      if (const Expr &size = value.sizes[dim]; size.kind == Expr::Kind::Symbol)
        symbols[size.value] = tensor.shape[dim];
      if (const Expr &stride = value.strides[dim];
          stride.kind == Expr::Kind::Symbol &&
          (tensor.shape[dim] > 1 || symbols[stride.value] == 0))
        symbols[stride.value] = tensor.strides[dim];
    }
  }
  for (size_t i = 0; i < arguments.size(); ++i)
    if (std::optional<size_t> symbol = plan.parameters[i].symbol)
      symbols[*symbol] = arguments[i].integer;

  for (size_t i = 0; i < arguments.size(); ++i)
    if (plan.getArgument(i).type)
      checkLayout(plan.parameters[i], plan.getArgument(i), symbols,
                  arguments[i].tensor);
  checkOverlap(plan, symbols, arguments);
  return symbols;
}
