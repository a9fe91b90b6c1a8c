#include "Submitter.h"

#include <algorithm>
#include <bit>
#include <utility>

using namespace xopt;

Command &Submitter::prepare(const Step &step) {
  bool fitsGraph =
      variant && (step.kind == Step::Kind::Launch ||
                  (!step.isOnFreshMemory && !session->isExcluded(step)));
  if (!fitsGraph)
    flush();
  isHeld = fitsGraph;
  if (pending == commands.size())
    commands.emplace_back();
  commands[pending].step = &step;
  return commands[pending];
}

void Submitter::submit() {
  if (isHeld)
    ++pending;
  else
    issue(commands[pending], *queue);
}

std::vector<Buffer> Submitter::getBuffers(const Command &command) const {
  std::vector<Buffer> buffers;
  buffers.reserve(command.step->operands.size());
  for (size_t i = 0; i < command.step->operands.size(); ++i)
    buffers.push_back(
        {std::bit_cast<void *>(command.launch.buffers[i].value),
         call.entry.values[command.step->operands[i]].getShape(call.symbols)});
  return buffers;
}

void Submitter::issue(const Command &command, Queue &to) {
  Step::Kind kind = command.step->kind;
  if (kind == Step::Kind::Launch)
    return to.launch(command.launch);
  std::vector<Buffer> buffers = getBuffers(command);
  if (kind == Step::Kind::Clear)
    to.clear(buffers[0].data, buffers[0].shape.getSpanBytes());
  else if (kind == Step::Kind::Matmul)
    to.multiply(buffers, call.host);
  else
    call.host.callInto(command.step->id, buffers);
}

bool Submitter::tryPatching(Piece &piece, std::span<const Command> wanted) {
  if (!piece.graph || !std::ranges::equal(piece.commands, wanted, {},
                                          &Command::step, &Command::step))
    return false;
  bool isCurrent = true;
  for (size_t node = 0; node < wanted.size(); ++node) {
    const auto &[step, launch] = wanted[node];
    Launch &held = piece.commands[node].launch;
    if (step->kind != Step::Kind::Launch) {
      if (held.buffers != launch.buffers) {
        session->noteMove(*step);
        isCurrent = false;
      }
    } else if (held != launch) {
      piece.graph->patch(node, launch);
      held = launch;
      ++call.counters.nodesPatched;
    }
  }
  return isCurrent;
}

bool Submitter::tryRecording(Piece &piece, std::span<const Command> wanted) {
  piece = {};
  std::unique_ptr<Graph> graph = call.device.createGraph(libraryMemory);
  for (const Command &command : wanted) {
    const Step &step = *command.step;
    if (step.kind != Step::Kind::CapturableCall) {
      issue(command, *graph);
    } else if (auto recording =
                   call.host.record(step.id, getBuffers(command))) {
      graph->add(std::move(recording));
    } else {
      session->exclude(step);
      return false;
    }
  }
  graph->finish();
  piece = {std::move(graph), {wanted.begin(), wanted.end()}};
  ++call.counters.graphsRecorded;
  return true;
}

void Submitter::flush() {
  std::span<const Command> wanted(commands.data(), std::exchange(pending, 0));
  if (wanted.empty())
    return;
  // A graph of one launch is no faster than the launch.
  if (wanted.size() > 1 || wanted[0].step->kind == Step::Kind::CapturableCall) {
    Piece &piece = variant->pieces[wanted[0].step];
    if (tryPatching(piece, wanted) || tryRecording(piece, wanted)) {
      ++call.counters.graphsReplayed;
      return piece.graph->run(call.stream, call.host);
    }
  }
  for (const Command &command : wanted)
    issue(command, *queue);
}
