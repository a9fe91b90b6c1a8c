#include "Module.h"

#include "../Device.h"
#include "../Gpu/Cublas.h"
#include "Formula.h"
#include "xopt/Runtime/Archive.h"

#include <nlohmann/json.hpp>

using namespace xopt;
using nlohmann::json;

std::shared_ptr<void> XoptModule::allocate(Device &device, int64_t bytes,
                                           void *stream) const {
  void *data = allocator.allocate(allocator.context,
                                  std::max<int64_t>(bytes, 1), stream);
  if (!data)
    throw Error("out of memory: cannot allocate " + std::to_string(bytes) +
                " bytes");
  return {data, [this, stream, &device](void *freed) {
            device.activate([&] {
              allocator.release(allocator.context, freed,
                                isUnloading ? nullptr : stream);
            });
          }};
}

static Shape readShape(const json &described,
                       std::span<const Argument> inputs) {
  Shape shape{
      &findElementType(described.at("type").get<std::string>()), {}, {}};
  for (const json &size : described.at("sizes"))
    shape.sizes.push_back(evaluateFormula(size, inputs));
  for (const json &stride : described.at("strides"))
    shape.strides.push_back(evaluateFormula(stride, inputs));
  return shape;
}

struct XoptModule::Trace {
  Trace(json described, std::span<const std::string> parts, int gpu,
        std::shared_ptr<WorkspacePool> pool)
      : described(std::move(described)),
        program(getPart(parts, this->described.at("plan")),
                getPart(parts, this->described.at("kernels")), gpu,
                std::move(pool)) {}

  static const std::string &getPart(std::span<const std::string> parts,
                                    size_t index) {
    if (index >= parts.size())
      throw Error("the file lacks a part");
    return parts[index];
  }

  json described;
  Program program;
  /// Where each of its inputs stands among the module's.
  std::vector<size_t> inputs;
  std::vector<std::shared_ptr<DLManagedTensorVersioned>> constants;
};

class XoptModule::CallHost : public Host {
public:
  CallHost(const XoptModule &module, const Program &program, void *stream)
      : memory(program.getNumSlots()), module(module),
        device(program.getDevice()), stream(stream) {}

  ~CallHost() override {
    std::scoped_lock lock(module.mutex);
    if (handle)
      module.idleHandles.push_back(std::move(handle));
  }

  void *allocate(Slot slot, const Shape &shape) override {
    return (memory[slot] =
                module.allocate(device, shape.getSpanBytes(), stream))
        .get();
  }
  void release(Slot slot) override { memory[slot].reset(); }
  /// The first trace is the last to go, and others may share the workspace.
  std::shared_ptr<void> reserve(int64_t bytes) override {
    return module.allocate(module.traces.front().program.getDevice(), bytes,
                           stream);
  }

  void call(int64_t, std::span<const Operand>, std::span<Result>) override {
    refuse();
  }
  void callInto(int64_t, std::span<const Buffer>) override { refuse(); }
  std::unique_ptr<Recording> record(int64_t, std::span<const Buffer>) override {
    refuse();
  }
  void matmul(std::span<const Buffer>) override { refuse(); }

  void *getBlasHandle() override {
    if (std::scoped_lock lock(module.mutex);
        !handle && !module.idleHandles.empty()) {
      handle = std::move(module.idleHandles.back());
      module.idleHandles.pop_back();
    }
    if (!handle)
      handle = cublas::createHandle();
    cublas::setStream(handle.get(), stream);
    return handle.get();
  }

  std::vector<std::shared_ptr<void>> memory;

private:
  [[noreturn]] static void refuse() {
    throw Error("on the emulator, a library product needs PyTorch");
  }

  const XoptModule &module;
  Device &device;
  void *stream;
  std::shared_ptr<void> handle;
};

XoptModule::XoptModule(const char *path, int gpu, XoptAllocator allocator)
    : allocator(allocator) {
  std::vector<std::string> parts = readArchive(path);
  json manifest = json::parse(parts.front());
  auto pool = std::make_shared<WorkspacePool>();
  for (const json &described : manifest.at("traces")) {
    if (const json &calls = described.at("calls"); !calls.empty())
      throw Error("the function needs PyTorch, for " +
                  calls[0].at(0).get<std::string>());
    if (described.at("places").is_null() || !described.at("offsets").empty())
      throw Error("the function needs PyTorch, for its results or its views");
    if (described.at("checks") != manifest["traces"][0].at("checks"))
      throw Error("the file's traces differ in a Python value");
    if (!traces.empty() && numResults != described.at("places").size())
      throw Error("the file's traces differ in their number of results");
    numResults = described.at("places").size();

    Trace &trace = traces.emplace_back(described, parts, gpu, pool);
    for (const json &name : described.at("inputs")) {
      auto found = std::ranges::find(inputNames, name.get<std::string>());
      trace.inputs.push_back(found - inputNames.begin());
      if (found == inputNames.end())
        inputNames.push_back(name);
    }
    Device &device = trace.program.getDevice();
    device.activate([&] {
      for (const json &constant : described.at("constants")) {
        const std::string &bytes = Trace::getPart(parts, constant.at("part"));
        auto memory = allocate(device, std::ssize(bytes), nullptr);
        device.upload(memory.get(), bytes);
        trace.constants.emplace_back(
            toDLPack({memory.get(), readShape(constant, {})}, device.getId(),
                     memory),
            [](DLManagedTensorVersioned *tensor) { tensor->deleter(tensor); });
      }
    });
  }
}

XoptModule::~XoptModule() {
  isUnloading = true;
  if (!traces.empty())
    traces.front().program.getDevice().activate([&] { idleHandles.clear(); });
  while (!traces.empty())
    traces.pop_back();
}

std::vector<DLManagedTensorVersioned *> XoptModule::run(const Trace &trace,
                                                        const DLTensor *inputs,
                                                        void *stream) const {
  const json &described = trace.described;
  std::vector<Argument> arguments;
  for (size_t index : trace.inputs) {
    if (inputs[index].ndim > 0 && !inputs[index].strides)
      throw Error("input '" + inputNames[index] + "' has no strides");
    arguments.push_back({inputs[index], 0});
  }
  for (const json &condition : described.at("conditions"))
    if (evaluateFormula(condition, arguments) == 0)
      throw ArgumentError("the traced code took another branch at other sizes");
  for (const auto &constant : trace.constants)
    arguments.push_back({constant->dl_tensor, 0});
  for (size_t scalar : described.at("symbol_scalars"))
    arguments.push_back(
        {{}, evaluateFormula(described.at("scalars").at(scalar), arguments)});
  std::vector<Buffer> buffers;
  for (const json &place : described.at("places"))
    buffers.push_back({nullptr, readShape(place, arguments)});

  CallHost host(*this, trace.program, stream);
  std::vector<Operand> values = trace.program.run(arguments, stream, host);

  std::vector<DLManagedTensorVersioned *> results;
  for (Buffer &buffer : buffers) {
    const json &place = described["places"][results.size()];
    size_t index = place.at("base").at(1);
    std::shared_ptr<void> owner;
    char *base = nullptr;
    if (place["base"][0] == "values") {
      owner = host.memory.at(values.at(index).slot);
      base = static_cast<char *>(owner.get()) + values[index].byteOffset;
    } else {
      base = getData(arguments.at(index).tensor);
    }
    buffer.data = base + evaluateFormula(place.at("byte_offset"), arguments);
    results.push_back(toDLPack(buffer, trace.program.getDeviceId(), owner));
  }
  return results;
}

std::vector<DLManagedTensorVersioned *> XoptModule::run(const DLTensor *inputs,
                                                        void *stream) const {
  std::string reasons;
  for (const Trace &trace : traces) {
    try {
      return run(trace, inputs, stream);
    } catch (const ArgumentError &error) {
      reasons += (reasons.empty() ? "" : "\n") + std::string(error.what());
    }
  }
  throw Error(reasons);
}
