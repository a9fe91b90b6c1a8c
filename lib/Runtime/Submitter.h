#ifndef XOPT_LIB_RUNTIME_SUBMITTER_H
#define XOPT_LIB_RUNTIME_SUBMITTER_H

#include "Session.h"

namespace xopt {

/// What the parts of one call share.
struct Call {
  const Entry &entry;
  Symbols symbols;
  Device &device;
  void *stream;
  Host &host;
  Counters &counters;
};

/// Hands a call's commands to the device. With a variant, it collects them
/// until the host has to run something, and then compares them with that
/// piece's graph: it replays the graph, patches it first, or records it anew.
class Submitter {
public:
  /// `session` and `variant` may be null.
  Submitter(Call call, Session *session, Variant *variant, void *libraryMemory)
      : call(call), queue(call.device.open(call.stream)), session(session),
        variant(variant), libraryMemory(libraryMemory),
        commands(session ? session->commands : ownCommands) {}

  /// Returns the next command, for the caller to fill in and then `submit`.
  Command &prepare(const Step &step);
  void submit();
  /// Enqueues all that has been submitted.
  void flush();
  bool isIdle() const { return pending == 0; }

private:
  std::vector<Buffer> getBuffers(const Command &command) const;
  void issue(const Command &command, Queue &to);
  bool tryPatching(Piece &piece, std::span<const Command> wanted);
  bool tryRecording(Piece &piece, std::span<const Command> wanted);

  Call call;
  std::unique_ptr<Queue> queue;
  Session *session;
  Variant *variant;
  void *libraryMemory;
  std::vector<Command> ownCommands, &commands;
  size_t pending = 0;
  /// Whether the prepared command waits for a graph.
  bool isHeld = false;
};

} // namespace xopt

#endif // XOPT_LIB_RUNTIME_SUBMITTER_H
