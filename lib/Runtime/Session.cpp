#include "Session.h"

#include <algorithm>
#include <bit>
#include <utility>

using namespace xopt;

std::shared_ptr<Workspace> WorkspacePool::acquire(int device, uint64_t stream) {
  std::scoped_lock lock(mutex);
  std::erase_if(workspaces, [](const auto &each) { return each.expired(); });
  for (const std::weak_ptr<Workspace> &each : workspaces)
    if (std::shared_ptr<Workspace> workspace = each.lock();
        workspace && workspace->device == device &&
        workspace->stream == stream && !workspace->isBusy.test_and_set())
      return workspace;
  auto workspace = std::make_shared<Workspace>(device, stream);
  workspace->isBusy.test_and_set();
  workspaces.push_back(workspace);
  return workspace;
}

Sessions::Lease Sessions::acquire(Device &device, void *stream) {
  std::optional<uint64_t> id = pool ? device.identify(stream) : std::nullopt;
  if (!id)
    return nullptr;
  std::shared_ptr<Workspace> workspace =
      pool->acquire(device.getId().device_id, *id);
  std::scoped_lock lock(mutex);
  for (Session &session : sessions)
    if (&session.getWorkspace() == workspace.get())
      return Lease(&session);
  // Nothing tells when a stream is gone, so its workspace would never be freed.
  constexpr size_t kMostSessions = 16;
  if (sessions.size() == kMostSessions) {
    workspace->isBusy.clear();
    return nullptr;
  }
  return Lease(&sessions.emplace_back(std::move(workspace)));
}

char *Session::begin(int64_t bytes, Host &host) {
  // Growing discards every graph on the workspace, so it has to be rare.
  if (bytes > workspace->bytes) {
    auto size = static_cast<int64_t>(std::bit_ceil<uint64_t>(bytes));
    workspace->memory = host.reserve(size + kAlignment);
    workspace->bytes = size;
  }
  if (std::exchange(knownBytes, workspace->bytes) != workspace->bytes)
    for (Variant &variant : variants)
      variant.pieces.clear();
  ++calls;
  auto *start = static_cast<char *>(workspace->memory.get());
  return start + -std::bit_cast<uintptr_t>(start) % kAlignment;
}

Variant *Session::findVariant(const Entry &entry, Symbols symbols,
                              int libraryMode) {
  constexpr size_t kMostVariants = 256;
  std::vector<int64_t> sizes = evaluate(entry.exactSizes, symbols);
  auto found = std::ranges::find_if(variants, [&](const Variant &variant) {
    return variant.entry == &entry && variant.sizes == sizes &&
           variant.libraryMode == libraryMode;
  });
  if (found != variants.end()) {
    variants.splice(variants.begin(), variants, found);
    return &*found;
  }
  if (variants.size() == kMostVariants)
    variants.pop_back();
  variants.push_front({&entry, std::move(sizes), libraryMode});
  return nullptr;
}

void Session::noteMove(const Step &step) {
  // Weights that are replaced now and then do not count as moving.
  constexpr int64_t kRecentCalls = 16;
  Moves &known = moves[&step];
  known.isExcluded |= known.lastCall && calls - *known.lastCall <= kRecentCalls;
  known.lastCall = calls;
}

bool Session::isExcluded(const Step &step) const {
  auto found = moves.find(&step);
  return found != moves.end() && found->second.isExcluded;
}
