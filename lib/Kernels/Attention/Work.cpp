#include "Work.h"

#include "../Team.h"
#include "xopt/Analysis/Schedule.h"

using namespace mlir;
using namespace mlir::xopt;

/// One block merges all parts, so there must not be too many.
constexpr int64_t kMostSplits = 64;
/// A large tile has more to merge, so its parts are this much longer.
constexpr int64_t kLargeTileFactor = 4;

WorkList::WorkList(KernelBuilder &b, Batch &batch, Shape shape)
    : b(b), batch(batch), shape(shape), slots(countSlots()) {
  AffineExpr items = batch.getMostTiles(shape.tileRows) * batch.kvHeads;
  block = Int(b, b.setBlocks(b.space.simplify(items + slots)));
}

/// No part is shorter than the fair share, so there are no more parts than
/// resident blocks. Fixed sizes can give a lower bound.
int64_t WorkList::countSlots() {
  std::optional<int64_t> rows =
      asConstant(b.space.simplify(batch.mostQueries * batch.group));
  int64_t leastKeys = shape.leastKeys, splits = kMostSplits;
  if (batch.isUniform && rows > kFragmentRows) {
    leastKeys *= kLargeTileFactor;
    int64_t items = llvm::divideCeilSigned(*rows, shape.tileRows) *
                    asConstant(batch.kvHeads).value_or(1);
    splits = std::min(splits, shape.residentBlocks / items);
  }
  if (std::optional<int64_t> keys = asConstant(batch.mostKeys))
    splits = std::min(splits, *keys / leastKeys);
  if (splits < 2)
    return 0;
  std::optional<int64_t> items = asConstant(
      b.space.simplify(batch.getMostTiles(shape.tileRows) * batch.kvHeads));
  return std::min(shape.residentBlocks,
                  items.value_or(shape.residentBlocks) * splits);
}

Int WorkList::countTiles(const Request &request) {
  return ceilDiv(request.queries * Int(b, batch.group), shape.tileRows);
}

WorkList::Demand WorkList::measure(Int index) {
  auto measureRequest = [&] {
    Request request = batch.describe(index);
    Int items = countTiles(request) * Int(b, batch.kvHeads);
    if (slots == 0)
      return toLanes(b, {items, 0, 1});
    // The last query's keys stand for those of all. Only the balance depends on
    // this.
    KeyRange range = batch.getRange(
        request, {{b, b.space.constant(0)}, max(request.queries - 1, 0)});
    Value isSmall = request.queries * Int(b, batch.group) <= kFragmentRows;
    Int least(b, b.space.constant(shape.leastKeys));
    return toLanes(b, {items, max(range.end - range.begin, 0),
                       select(isSmall, least, least * kLargeTileFactor)});
  };
  auto [items, keys, least] =
      toInts<3>(b, b.choose(index < Int(b, batch.requests), measureRequest,
                            [&] { return toLanes(b, {0, 0, 1}); }));
  return {items, keys, least};
}

/// Returns the request, or -1; the block's number among the request's; the
/// request's splits; and its first slot. Each thread takes a run of requests.
Lanes WorkList::search() {
  Team team(b, estimate(batch.requests) <= kWarpThreads ? kWarpThreads
                                                        : b.getThreads());
  AffineExpr run = b.space.simplify(batch.requests.ceilDiv(team.getSize()));
  Int first = Int(b, team.getMember()) * Int(b, run);
  auto fold = [&](const Lanes &initial,
                  function_ref<Lanes(Int, Demand, const Lanes &)> body) {
    return b.loop(run, initial, [&](AffineExpr step, const Lanes &state) {
      Int index = first + Int(b, step);
      return body(index, measure(index), state);
    });
  };

  Int share = 1;
  if (slots != 0) {
    Lanes keys = fold({b.integer(0)}, [&](Int, Demand demand,
                                          const Lanes &sum) {
      return toLanes(b, Int(b, sum[0]) + demand.items.widen() * demand.keys);
    });
    Int total(b, team.reduce(ReduceKind::Sum, keys).front());
    share = min(ceilDiv(total, shape.residentBlocks), kMostPositions).narrow();
  }
  auto getSplits = [&](Demand demand) {
    return clamp(demand.keys / max(share, demand.leastKeys), 1, kMostSplits);
  };
  // The blocks and the slots that the requests so far take.
  auto take = [&](Int, Demand demand, const Lanes &taken) {
    Int splits = getSplits(demand), count = demand.items * splits;
    return toLanes(b, {Int(b, taken[0]) + count,
                       Int(b, taken[1]) + select(1 < splits, count, 0)});
  };
  Lanes state = team.sumEarlier(fold(toLanes(b, {0, 0}), take));

  state.append(toLanes(b, {-1, 0, 1, 0}));
  state = fold(state, [&](Int index, Demand demand, const Lanes &before) {
    Lanes after = take(index, demand, before);
    Int local = block - Int(b, before[0]);
    Value isOwner = b.both(0 <= local, block < Int(b, after[0]));
    Lanes found =
        toLanes(b, {index, local, getSplits(demand), Int(b, before[1])});
    for (auto [ours, earlier] : llvm::zip(found, llvm::drop_begin(before, 2)))
      after.push_back(b.select(isOwner, ours, earlier));
    return after;
  });
  return team.reduce(ReduceKind::Max, Lanes(llvm::drop_begin(state, 2)));
}

/// As `search`, for equal requests that are not split.
Lanes WorkList::divideEvenly() {
  Int items =
      countTiles({0, 0, {b, batch.mostQueries}, 0}) * Int(b, batch.kvHeads);
  Int index = block / items;
  return toLanes(b, {select(index < Int(b, batch.requests), index, -1),
                     block % items, 1, 0});
}

void WorkList::whenAssigned(function_ref<void(const Work &)> body) {
  Lanes found;
  // With this many requests, the search would cost more than balance gains.
  Value isFew = b.less(batch.requests, b.space.constant(shape.residentBlocks));
  if (batch.isUniform && slots == 0)
    found = divideEvenly();
  else
    found = b.choose(
        batch.isUniform ? isFew : nullptr, [&] { return search(); },
        [&] { return divideEvenly(); });

  auto [index, local, splits, slot] = toInts<4>(b, found);
  b.when(0 <= index, [&] {
    // Neighbours read neighbouring heads, and under a causal mask the longest
    // tiles start first.
    Request request = batch.describe(index);
    Int heads(b, batch.kvHeads);
    Int head = local % heads, part = local / heads;
    Int rank = part / splits;
    body({request, head.below(batch.kvHeads), countTiles(request) - 1 - rank,
          part % splits, splits, slot + (rank * heads + head) * splits});
  });
}
