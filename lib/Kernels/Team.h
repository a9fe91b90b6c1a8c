#ifndef XOPT_LIB_KERNELS_TEAM_H
#define XOPT_LIB_KERNELS_TEAM_H

#include "KernelBuilder.h"

namespace mlir::xopt {

/// Adjacent elements of a row that one thread takes. Past the row's end a chunk
/// is not `active`, and repeats the last one so that it can still be loaded.
struct Chunk {
  Exprs columns;
  Value active;
};

/// A power of two of threads that work on one row. A block holds one or more
/// teams, one after the other or, if `isInterleaved`, thread by thread.
class Team {
public:
  Team(KernelBuilder &b, int64_t size, bool isInterleaved = false);

  int64_t getSize() const { return size; }
  int64_t getTeamsPerBlock() const { return b.getThreads() / size; }
  AffineExpr getMember() const { return member; }
  AffineExpr getIndexInBlock() const { return indexInBlock; }
  /// The condition that this thread is its team's first.
  Value isLeader();
  bool spansWarps() const { return size > inWarp; }

  /// How many chunks each thread takes from a row. `width` divides `columns`.
  AffineExpr getSteps(AffineExpr columns, int64_t width) const;
  Chunk getChunk(AffineExpr step, AffineExpr columns, int64_t width);

  /// Combines each of `values` over the team, in a fixed order, and gives every
  /// thread the results. All threads of the block must get here.
  Lanes reduce(ReduceKind kind, Lanes values);

  /// Each of `values`, combined over the team's earlier threads and over all.
  struct Scan {
    Lanes earlier, totals;
  };
  Scan scan(ReduceKind kind, Lanes values);
  Lanes sumEarlier(Lanes values) {
    return scan(ReduceKind::Sum, std::move(values)).earlier;
  }

private:
  /// Stores what each warp has of each of `values`, and waits for all to do so.
  Memory publish(const Lanes &values);
  /// What each warp of the team has published of one of its values.
  Lanes gather(const Memory &published, AffineExpr value);
  /// Runs `body`, which calls `publish`.
  void meet(function_ref<void()> body);

  KernelBuilder &b;
  /// Members lie `spacing` threads apart, and a warp has `inWarp` of them.
  int64_t size, spacing, inWarp;
  AffineExpr member, indexInBlock;
};

/// The greatest power of two up to `width` that is known to divide `count`.
int64_t fitWidth(int64_t width, AffineExpr count);

/// The least power of two that is at least `wanted`, up to `most`.
int64_t fitThreads(int64_t wanted, int64_t most = kBlockThreads);

} // namespace mlir::xopt

#endif // XOPT_LIB_KERNELS_TEAM_H
