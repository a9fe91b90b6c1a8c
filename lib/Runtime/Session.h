// What lasts from one call to the next: a workspace, and graphs on its
// addresses.

#ifndef XOPT_LIB_RUNTIME_SESSION_H
#define XOPT_LIB_RUNTIME_SESSION_H

#include "Device.h"

#include <atomic>
#include <list>
#include <map>

namespace xopt {

/// Of a workspace and the values in it. cuBLAS asks for this much.
constexpr int64_t kAlignment = 256;

struct Workspace {
  Workspace(int device, uint64_t stream) : device(device), stream(stream) {}

  const int device;
  const uint64_t stream;
  /// Whoever sets this may use the rest.
  std::atomic_flag isBusy;
  std::shared_ptr<void> memory;
  int64_t bytes = 0;
};

/// A step with its arguments. Only a launch uses more of these than the
/// buffers.
struct Command {
  const Step *step = nullptr;
  Launch launch;
};

/// A run of steps as a graph, and what each node holds.
struct Piece {
  std::unique_ptr<Graph> graph;
  std::vector<Command> commands;
};

/// The graphs of an entry, at one choice of the sizes that cannot be patched.
struct Variant {
  const Entry *entry;
  std::vector<int64_t> sizes;
  int libraryMode;
  /// By their first step.
  std::map<const Step *, Piece> pieces = {};
};

/// One program's use of one workspace.
class Session {
public:
  explicit Session(std::shared_ptr<Workspace> workspace)
      : workspace(std::move(workspace)) {}

  Workspace &getWorkspace() const { return *workspace; }

  /// Starts a call, and returns the workspace's memory.
  char *begin(int64_t bytes, Host &host);

  /// Returns null the first time. That call runs without graphs, which warms up
  /// the libraries and records nothing for a size that never comes again.
  Variant *findVariant(const Entry &entry, Symbols symbols, int libraryMode);

  /// Only launches can be patched. Any other step whose operands keep moving
  /// runs between graphs from then on.
  void noteMove(const Step &step);
  void exclude(const Step &step) { moves[&step].isExcluded = true; }
  bool isExcluded(const Step &step) const;

  /// Kept between calls for their memory.
  std::vector<Command> commands;

private:
  struct Moves {
    std::optional<int64_t> lastCall;
    bool isExcluded = false;
  };

  std::shared_ptr<Workspace> workspace;
  /// The size that the workspace had when the variants were recorded.
  int64_t knownBytes = 0;
  int64_t calls = 0;
  /// The latest first.
  std::list<Variant> variants;
  std::map<const Step *, Moves> moves;
};

struct Counters {
  std::atomic<int64_t> calls, graphsRecorded, graphsReplayed, nodesPatched,
      entry;
};

/// A program's sessions. No lock is held during a call, so calls may nest.
class Sessions {
  struct Release {
    void operator()(Session *session) const {
      session->getWorkspace().isBusy.clear();
    }
  };

public:
  using Lease = std::unique_ptr<Session, Release>;

  explicit Sessions(std::shared_ptr<WorkspacePool> pool)
      : pool(std::move(pool)) {}

  /// Returns null if the call is to run without graphs.
  Lease acquire(Device &device, void *stream);

  Counters counters;

private:
  std::shared_ptr<WorkspacePool> pool;
  std::mutex mutex;
  std::list<Session> sessions;
};

} // namespace xopt

#endif // XOPT_LIB_RUNTIME_SESSION_H
