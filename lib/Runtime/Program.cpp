#include "Device.h"

#include <limits>

using namespace xopt;

namespace {
/// One call of a program.
class Execution {
public:
  Execution(const Plan &plan, Device &device,
            std::span<const Argument> arguments, void *stream, Host &host)
      : plan(plan), device(device), stream(stream), host(host),
        symbols(bindArguments(plan, device.getId(), arguments)),
        data(plan.values.size()) {
    for (size_t i = 0; i < arguments.size(); ++i)
      if (plan.values[i].type)
        data[i] = getData(arguments[i].tensor);
  }

  void run(const Step &step) {
    switch (step.kind) {
    case Step::Kind::Alloc:
      return allocate(step.results[0]);
    case Step::Kind::Free:
      return host.release(step.operands[0]);
    case Step::Kind::Clear:
      return device.clear(data[step.operands[0]],
                          plan.values[step.operands[0]].getSpanBytes(symbols),
                          stream);
    case Step::Kind::View:
      data[step.results[0]] =
          data[step.operands[0]] +
          plan.values[step.results[0]].offset.evaluate(symbols);
      return;
    case Step::Kind::Launch:
      return launch(step);
    case Step::Kind::Matmul:
      return multiply(step.operands);
    case Step::Kind::Call:
      return call(step);
    }
  }

  std::vector<Operand> getOperands(std::span<const Slot> slots) const {
    std::vector<Operand> operands;
    for (Slot slot : slots) {
      Operand &operand = operands.emplace_back(Operand{slot, {}});
      while (std::optional<Slot> base = plan.values[operand.slot].base)
        operand.slot = *base;
      if (operand.slot != slot) {
        operand.view = plan.values[slot].getShape(symbols);
        operand.byteOffset = data[slot] - data[operand.slot];
      }
    }
    return operands;
  }

private:
  void allocate(Slot slot) {
    const Value &value = plan.values[slot];
    data[slot] =
        static_cast<char *>(host.allocate(slot, value.getShape(symbols)));
    device.noteFresh(data[slot], value.getSpanBytes(symbols));
  }

  void launch(const Step &step) {
    const Kernel &kernel = plan.kernels[step.id];
    int64_t blocks = kernel.blocks.evaluate(symbols);
    if (blocks <= 0)
      return;
    if (blocks > std::numeric_limits<int32_t>::max())
      throw Error("kernel " + kernel.name + " needs " + std::to_string(blocks) +
                  " blocks, more than a GPU can launch");
    next.kernel = step.id;
    next.blocks = blocks;
    next.buffers.clear();
    for (Slot slot : step.operands)
      next.buffers.push_back(
          {reinterpret_cast<intptr_t>(data[slot]),
           plan.isEmulated ? plan.values[slot].getSpanBytes(symbols) : 0});
    next.tensorMaps.clear();
    for (const TensorMapPlan &map : kernel.tensorMaps)
      next.tensorMaps.push_back(
          {data[step.operands[map.buffer]] + map.offset.evaluate(symbols),
           evaluate(map.sizes, symbols), evaluate(map.strides, symbols),
           evaluate(map.box, symbols)});
    next.scalars = evaluate(kernel.scalars, symbols);
    device.launch(next, stream);
  }

  void multiply(std::span<const Slot> slots) {
    if (plan.isEmulated)
      return host.matmul(getOperands(slots));
    auto getMatrix = [&](size_t i) {
      return Matrix{data[slots[i]], plan.values[slots[i]].getShape(symbols)};
    };
    multiplyWithCublas(host.getBlasHandle(), getMatrix(0), getMatrix(1),
                       getMatrix(2));
  }

  void call(const Step &step) {
    std::vector<Result> results;
    for (Slot slot : step.results) {
      results.push_back({slot, {}});
      if (plan.values[slot].type)
        results.back().shape = plan.values[slot].getShape(symbols);
    }
    host.call(step.id, getOperands(step.operands), results);
    for (const Result &result : results)
      data[result.slot] = static_cast<char *>(result.data);
  }

  const Plan &plan;
  Device &device;
  void *stream;
  Host &host;
  std::vector<int64_t> symbols;
  /// The address of each buffer.
  std::vector<char *> data;
  /// Kept between launches for its memory.
  Launch next;
};
} // namespace

Program::Program(const std::filesystem::path &bundle, int gpu)
    : plan(std::make_unique<Plan>(bundle / "plan.json")),
      device(plan->isEmulated
                 ? createEmulator(*plan, bundle / "kernels.so")
                 : createGpu(*plan, bundle / "kernels.cubin", gpu)) {}

Program::~Program() = default;

std::span<const ArgumentKind> Program::getArgumentKinds() const {
  return plan->argumentKinds;
}

size_t Program::getNumSlots() const { return plan->values.size(); }

DLDevice Program::getDevice() const { return device->getId(); }

std::vector<Operand> Program::run(std::span<const Argument> arguments,
                                  void *stream, Host &host) const {
  Execution execution(*plan, *device, arguments, stream, host);
  device->activate([&] {
    for (const Step &step : plan->steps)
      execution.run(step);
  });
  return execution.getOperands(plan->results);
}
