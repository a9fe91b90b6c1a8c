#include "Submitter.h"

#include <algorithm>
#include <limits>
#include <utility>

using namespace xopt;

namespace {
int64_t alignUp(int64_t bytes) {
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

/// One call of a program.
class Execution {
public:
  /// `workspace` is where the internal buffers go, or null to allocate each.
  Execution(const Plan &plan, Call call, std::span<const Argument> arguments,
            Submitter &submitter, char *workspace)
      : plan(plan), call(call), values(call.entry.values),
        symbols(call.symbols), submitter(submitter), workspace(workspace),
        data(values.size()) {
    for (size_t i = 0; i < arguments.size(); ++i)
      if (values[i].type)
        data[i] = getData(arguments[i].tensor);
  }

  std::vector<Operand> run() {
    for (const Step &step : call.entry.steps) {
      run(step);
      // A backward graph may be the last to hold what the forward one saved.
      if (!workspace)
        std::ranges::for_each(step.lastUses, [&](Slot slot) { free(slot); });
    }
    flush();
    return getOperands(call.entry.results);
  }

private:
  void run(const Step &step) {
    switch (step.kind) {
    case Step::Kind::Alloc:
      return allocate(step.results[0]);
    case Step::Kind::Free:
      return free(step.operands[0]);
    case Step::Kind::View:
      data[step.results[0]] = data[step.operands[0]] +
                              values[step.results[0]].offset.evaluate(symbols);
      return;
    case Step::Kind::Launch:
      return launch(step);
    case Step::Kind::Call:
      return callHost(step);
    case Step::Kind::Matmul:
      if (values[step.operands.back()].getSpanBytes(symbols) == 0)
        return;
      [[fallthrough]];
    case Step::Kind::Clear:
    case Step::Kind::CapturableCall:
      followsLaunch = false;
      prepare(step);
      return submitter.submit();
    }
  }

  void free(Slot slot) {
    dead.push_back(slot);
    if (submitter.isIdle())
      flush();
  }

  /// Memory is freed only once the work on it is in the stream.
  void flush() {
    submitter.flush();
    for (Slot slot : dead)
      call.host.release(slot);
    dead.clear();
  }

  void allocate(Slot slot) {
    const Value &value = values[slot];
    int64_t bytes = value.getSpanBytes(symbols);
    if (value.isInternal && workspace) {
      data[slot] = workspace;
      workspace += alignUp(bytes);
    } else {
      data[slot] = static_cast<char *>(
          call.host.allocate(slot, value.getShape(symbols)));
    }
    call.device.noteFresh(data[slot], bytes);
  }

  Launch &prepare(const Step &step) {
    Launch &launch = submitter.prepare(step).launch;
    launch.buffers.clear();
    for (Slot slot : step.operands)
      launch.buffers.push_back(
          {reinterpret_cast<intptr_t>(data[slot]),
           plan.isEmulated ? values[slot].getSpanBytes(symbols) : 0});
    return launch;
  }

  void launch(const Step &step) {
    const Kernel &kernel = plan.kernels[step.id];
    int64_t blocks = kernel.blocks.evaluate(symbols);
    if (blocks <= 0)
      return;
    if (blocks > std::numeric_limits<int32_t>::max())
      throw Error("kernel " + kernel.name + " needs " + std::to_string(blocks) +
                  " blocks, more than a GPU can launch");
    Launch &launch = prepare(step);
    launch.kernel = step.id;
    launch.blocks = blocks;
    launch.overlaps = std::exchange(followsLaunch, true) && kernel.overlaps;
    launch.tensorMaps.clear();
    for (const TensorMapPlan &map : kernel.tensorMaps)
      launch.tensorMaps.push_back(
          {data[step.operands[map.buffer]] + map.offset.evaluate(symbols),
           evaluate(map.sizes, symbols), evaluate(map.strides, symbols),
           evaluate(map.box, symbols)});
    launch.scalars.clear();
    for (const Expr &scalar : kernel.scalars)
      launch.scalars.push_back(scalar.evaluate(symbols));
    submitter.submit();
  }

  void callHost(const Step &step) {
    followsLaunch = false;
    flush();
    std::vector<Result> results;
    for (Slot slot : step.results) {
      results.push_back({slot, {}});
      if (values[slot].type)
        results.back().shape = values[slot].getShape(symbols);
    }
    call.host.call(step.id, getOperands(step.operands), results);
    for (const Result &result : results)
      data[result.slot] = static_cast<char *>(result.data);
  }

  std::vector<Operand> getOperands(std::span<const Slot> slots) const {
    std::vector<Operand> operands;
    for (Slot slot : slots) {
      Operand &operand =
          operands.emplace_back(Operand{call.entry.getOwner(slot), {}});
      if (operand.slot != slot) {
        operand.view = values[slot].getShape(symbols);
        operand.byteOffset = data[slot] - data[operand.slot];
      }
    }
    return operands;
  }

  const Plan &plan;
  Call call;
  std::span<const Value> values;
  Symbols symbols;
  Submitter &submitter;
  char *workspace;
  /// The address of each buffer.
  std::vector<char *> data;
  std::vector<Slot> dead;
  bool followsLaunch = false;
};

/// The work of a call that needs more than this hides the cost of its launches,
/// and its memory is better given back.
constexpr int64_t kMostWorkspaceBytes = int64_t{256} << 20;

std::vector<Operand> execute(const Plan &plan, Call call, Sessions &sessions,
                             std::span<const Argument> arguments) {
  int64_t libraryBytes =
      call.entry.hasProducts ? call.device.getLibraryBytes() : 0;
  int64_t bytes = libraryBytes;
  for (Slot slot : call.entry.internals)
    bytes += alignUp(call.entry.values[slot].getSpanBytes(call.symbols));
  Sessions::Lease session = bytes <= kMostWorkspaceBytes
                                ? sessions.acquire(call.device, call.stream)
                                : nullptr;
  char *memory = nullptr;
  Variant *variant = nullptr;
  if (session) {
    memory = session->begin(bytes, call.host);
    int mode =
        call.entry.hasProducts ? call.device.getLibraryMode(call.host) : 0;
    variant = session->findVariant(call.entry, call.symbols, mode);
  }
  Submitter submitter(call, session.get(), variant, memory);
  return Execution(plan, call, arguments, submitter,
                   memory ? memory + libraryBytes : nullptr)
      .run();
}
} // namespace

Program::Program(std::string_view planText, std::string_view kernels, int gpu,
                 std::shared_ptr<WorkspacePool> pool)
    : plan(std::make_unique<Plan>(planText)),
      device(plan->isEmulated ? createEmulator(*plan, kernels)
                              : createGpu(*plan, kernels, gpu)),
      sessions(std::make_unique<Sessions>(std::move(pool))) {}

Program::~Program() = default;

std::span<const ArgumentKind> Program::getArgumentKinds() const {
  return plan->argumentKinds;
}

size_t Program::getNumSlots() const {
  size_t most = 0;
  for (const Entry &entry : plan->entries)
    most = std::max(most, entry.values.size());
  return most;
}

DLDevice Program::getDeviceId() const { return device->getId(); }

Statistics Program::getStatistics() const {
  const Counters &counters = sessions->counters;
  return {counters.calls, counters.graphsRecorded, counters.graphsReplayed,
          counters.nodesPatched, counters.entry};
}

std::vector<Operand> Program::run(std::span<const Argument> arguments,
                                  void *stream, Host &host) const {
  std::vector<int64_t> symbols =
      bindArguments(*plan, device->getId(), arguments);
  size_t entry = plan->chooseEntry(symbols);
  Counters &counters = sessions->counters;
  ++counters.calls;
  counters.entry = static_cast<int64_t>(entry);
  Call call{plan->entries[entry], symbols, *device, stream, host, counters};
  std::vector<Operand> results;
  device->activate(
      [&] { results = execute(*plan, call, *sessions, arguments); });
  return results;
}
