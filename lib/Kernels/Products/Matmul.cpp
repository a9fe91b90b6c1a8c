// Several vectors, on tensor cores. A step takes some terms of all the tile's
// columns. Weights are copied into a ring of steps in shared memory. The
// vectors come from the L2 cache through registers, where the prologue applies,
// one step ahead. Warps divide the columns, the vectors, and then the step's
// terms.

#include "../RowPass.h"
#include "../TensorCores.h"
#include "Stages.h"

using namespace mlir;
using namespace mlir::xopt;
using namespace mlir::xopt::products;

/// Every GPU from sm_80 on allows 99 KB, and two such blocks fit on an sm_90
/// multiprocessor: this launch's and the next one's.
constexpr int64_t kSharedBytes = 98 << 10, kResidentBlocks = 2;
constexpr int64_t kLineBytes = 128;
/// The most columns, and the most vectors, whose sums one warp holds.
constexpr int64_t kWarpRows = 32;

namespace {
/// One step's terms of some rows in shared memory. The threads of a warp read
/// four adjacent runs from each of eight rows, all from different banks.
struct Panel {
  int64_t getPadding() const {
    return isAcross ? std::max<int64_t>(8, kAccessBytes / bytes) : 0;
  }
  int64_t getSize() const { return rows * terms + terms / run * getPadding(); }

  AffineExpr getOffset(AffineExpr row, AffineExpr term) const {
    if (isAcross)
      return term * rows + term.floorDiv(run) * getPadding() + row;
    int64_t piece = Fragments::kThreadsPerRow * run;
    int64_t line = std::max(kLineBytes / bytes, piece);
    return row * terms + term.floorDiv(line) * line +
           (term.floorDiv(piece) + row) % (line / piece) * piece + term % piece;
  }

  Lanes loadRun(KernelBuilder &b, const Memory &memory, AffineExpr row,
                AffineExpr first) const {
    Exprs offsets;
    for (int64_t i = 0; i < run; ++i)
      offsets.push_back(b.space.simplify(getOffset(row, first + i)));
    return b.load(memory, offsets);
  }

  int64_t rows, terms, run, bytes;
  bool isAcross = false;
};

class Matmul {
public:
  explicit Matmul(Tile &tile);
  Sums run();

private:
  void chooseSteps();
  AffineExpr getTerm(AffineExpr step, AffineExpr term) {
    return (tile.split * steps + step) * weights.terms + term;
  }
  /// The run from `term` on, or past the last that one, and whether it exists.
  Chunk getRun(AffineExpr step, AffineExpr term);
  Lanes zeroUnless(Value condition, Lanes values);
  Memory getSlot(AffineExpr step) {
    return b.advance(ring, step % slots * weights.getSize());
  }

  void fetch(AffineExpr step, bool onlyToCache);
  SmallVector<std::function<void()>> loadVectors(AffineExpr step);
  void multiply(AffineExpr step, Fragments &sums);
  Sums spill(Fragments &sums);

  AffineExpr getWarpItem() { return b.getWarp() % itemWarps * warpItems; }
  AffineExpr getWarpVector() {
    return b.getWarp().floorDiv(itemWarps) % vectorWarps *
           (vectors.rows / vectorWarps);
  }
  AffineExpr getTermWarp() {
    return b.getWarp().floorDiv(itemWarps * vectorWarps);
  }

  KernelBuilder &b;
  Tile &tile;
  const ProductSchedule &schedule;
  int64_t streams, items;
  /// A warp has so many items of each stream.
  int64_t warpItems, itemWarps, vectorWarps, termWarps;
  /// One for each vector.
  Team team;
  AffineExpr vector;
  Panel weights, vectors;
  int64_t slots = 0, steps = 0;
  Memory ring, staged;
};
} // namespace

Matmul::Matmul(Tile &tile)
    : b(tile.b), tile(tile), schedule(tile.schedule),
      streams(std::ssize(tile.section.streams)), items(tile.tiling.items),
      warpItems(std::min(items, kWarpRows / streams)),
      itemWarps(items / warpItems),
      vectorWarps(llvm::divideCeilSigned(schedule.mostVectors, kWarpRows)),
      termWarps(kBlockThreads / kWarpThreads / itemWarps / vectorWarps),
      team(b, kBlockThreads / fitThreads(schedule.mostVectors)),
      vector(b.clamp(team.getIndexInBlock(), schedule.prologue.rows)) {
  int64_t bytes = getElementBytes(schedule.vectors.getType()),
          run = kAccessBytes / bytes;
  weights = {streams * items, 0, run, schedule.getWeightBytes(),
             schedule.isAcross()};
  vectors = {int64_t(llvm::alignTo(schedule.mostVectors, 8 * vectorWarps)), 0,
             run, bytes};
  chooseSteps();
}

/// A step waits once for the L2 cache, so it is as long as leaves room for two.
void Matmul::chooseSteps() {
  constexpr int64_t kMostSlots = 4;
  auto countSlots = [&] {
    return (kSharedBytes - vectors.getSize() * vectors.bytes) /
           (weights.getSize() * weights.bytes);
  };
  // A prologue and the parts of an f32 take registers of their own.
  int64_t mostRuns = schedule.hasPrologue || vectors.bytes == 4 ? 4 : 8;
  int64_t least = std::max(termWarps * Fragments::kThreadsPerRow * vectors.run,
                           kLineBytes / std::min(weights.bytes, vectors.bytes));
  int64_t depth = llvm::divideCeilSigned(schedule.depth, tile.tiling.splits);
  int64_t terms = std::max(
      fitThreads(depth, mostRuns * vectors.run * team.getSize()), least);
  // Splits must have equal steps, with little padding.
  auto isWasteful = [&] {
    return 8 * (llvm::alignTo(depth, terms) - depth) > uint64_t(depth);
  };
  for (;; terms /= 2) {
    weights.terms = vectors.terms = terms;
    if (terms == least || (countSlots() >= 2 && !isWasteful()))
      break;
  }
  steps = llvm::divideCeilSigned(depth, terms);
  slots = std::min({countSlots(), steps, kMostSlots});
}

Chunk Matmul::getRun(AffineExpr step, AffineExpr term) {
  AffineExpr runs = b.space.constant(schedule.depth / vectors.run);
  AffineExpr index =
      b.space.simplify(getTerm(step, term).floorDiv(vectors.run));
  Value exists = b.less(index, runs);
  return {b.consecutive((exists ? b.clamp(index, runs) : index) * vectors.run,
                        vectors.run),
          exists};
}

Lanes Matmul::zeroUnless(Value condition, Lanes values) {
  for (Value &value : values)
    value = b.select(condition, value, b.zero(value.getType()));
  return values;
}

void Matmul::fetch(AffineExpr step, bool onlyToCache) {
  int64_t width = kAccessBytes / weights.bytes;
  int64_t perLine = (weights.isAcross ? items : weights.terms) / width;
  int64_t chunks = items * weights.terms / width;
  Memory slot = getSlot(step);
  for (int64_t stream = 0; stream < streams; ++stream) {
    for (int64_t first = 0; first < chunks; first += kBlockThreads) {
      auto copy = [&](AffineExpr chunk) {
        AffineExpr line = chunk.floorDiv(perLine), along = chunk % perLine;
        AffineExpr item = weights.isAcross ? along * width : line;
        AffineExpr term = weights.isAcross ? line : along * width;
        WeightColumn column = weights.isAcross
                                  ? tile.getWeights(stream, along, width)
                                  : tile.getWeights(stream, item);
        AffineExpr from = column.getOffset(getTerm(step, term));
        Value exists =
            b.less(getTerm(step, term), b.space.constant(schedule.depth));
        if (onlyToCache)
          return b.when(exists, [&] { b.prefetch(column.memory, from); });
        Value to =
            b.address(slot, weights.getOffset(item + stream * items, term));
        b.copyAsync(to, b.address(column.memory, from), exists);
      };
      if (chunks >= kBlockThreads)
        copy(b.getThread() + first);
      else
        b.whenBelow(b.getThread(), b.space.constant(chunks), copy);
    }
  }
}

/// Starts to load this thread's runs of a step. Each result stages one.
SmallVector<std::function<void()>> Matmul::loadVectors(AffineExpr step) {
  SmallVector<std::function<void()>> stagers;
  SmallVector<Element> wanted;
  AffineExpr terms = b.space.constant(vectors.terms);
  for (int64_t pass = 0; pass < estimate(team.getSteps(terms, vectors.run));
       ++pass) {
    Chunk local = team.getChunk(b.space.constant(pass), terms, vectors.run);
    Chunk run = getRun(step, local.columns[0]);
    Exprs positions =
        b.consecutive(vector * schedule.depth + run.columns[0], vectors.run);
    for (AffineExpr position : positions)
      wanted.push_back({schedule.vectors, position});
    stagers.emplace_back([=, this] {
      Lanes values = zeroUnless(
          run.active, tile.evaluator.evaluate(schedule.vectors, positions));
      AffineExpr row = team.getIndexInBlock();
      b.when(b.both(local.active, b.less(row, b.space.constant(vectors.rows))),
             [&] {
               b.store(staged,
                       b.consecutive(vectors.getOffset(row, local.columns[0]),
                                     vectors.run),
                       values);
             });
    });
  }
  tile.evaluator.prefetch(wanted);
  return stagers;
}

void Matmul::multiply(AffineExpr step, Fragments &sums) {
  Memory slot = getSlot(step);
  int64_t warpTerms = weights.terms / termWarps;
  for (int64_t first = 0; first < warpTerms;
       first += Fragments::kThreadsPerRow * vectors.run) {
    AffineExpr term = getTermWarp() * warpTerms +
                      b.getLane() % Fragments::kThreadsPerRow * vectors.run +
                      first;
    SmallVector<Lanes> lhs, rhs;
    for (int64_t stream = 0; stream < streams; ++stream) {
      for (int64_t own = 0; own < warpItems / 8; ++own) {
        AffineExpr item = getWarpItem() + Fragments::getRow(b, own);
        Lanes &values = lhs.emplace_back(
            weights.loadRun(b, slot, item + stream * items, term));
        if (WeightColumn column = tile.getWeights(stream, item);
            column.weights.isConverted) {
          Chunk run = getRun(step, term);
          values = zeroUnless(run.active,
                              tile.convert(column, run.columns[0], values));
        }
      }
    }
    // Rows past the vectors hold anything, and spoil only their own sums.
    for (int64_t own = 0; own < sums.columns / 8; ++own)
      rhs.push_back(vectors.loadRun(
          b, staged, getWarpVector() + Fragments::getRow(b, own), term));
    multiplyRuns(b, sums, lhs, rhs);
  }
}

Sums Matmul::spill(Fragments &sums) {
  // The padding spreads a warp's stores over the banks.
  Sums spilled{termWarps, vectors.rows, items, streams * items + 4};
  spilled.memory = b.allocateShared(b.getF32Type(), spilled.getSize());
  for (int64_t row = 0; row < sums.getOwnRows(); ++row) {
    AffineExpr item =
        getWarpItem() + Fragments::getRow(b, row % (warpItems / 8));
    for (int64_t own = 0; own < sums.getOwnColumns(); ++own) {
      AffineExpr column = getWarpVector() + Fragments::getFirstColumn(b) +
                          Fragments::getColumnOffset(own);
      b.store(
          spilled.memory,
          spilled.getOffset(getTermWarp(), column, row / (warpItems / 8), item),
          sums.at(row, own));
    }
  }
  b.barrier();
  return spilled;
}

Sums Matmul::run() {
  // With the ring, these keep memory busy while the last launch ends and this
  // one's prologue runs.
  constexpr int64_t kCachedSteps = 2;
  // The parts of an f32 would spill from so few registers.
  if (vectors.bytes < 4)
    b.setResidentBlocks(kResidentBlocks);
  Fragments sums(streams * warpItems, vectors.rows / vectorWarps, b.f32(0));
  auto repeat = [&](int64_t count, function_ref<void(AffineExpr)> body) {
    b.loop(b.space.constant(count), {}, [&](AffineExpr index, const Lanes &) {
      body(index);
      return Lanes();
    });
  };
  auto stage = [](ArrayRef<std::function<void()>> stagers) {
    for (const auto &stager : stagers)
      stager();
  };
  b.withSharedScope([&] {
    ring = b.allocateShared(schedule.weights.front().second.base.getType(),
                            slots * weights.getSize(), kLineBytes);
    staged = b.allocateShared(schedule.vectors.getType(), vectors.getSize(),
                              kLineBytes);
    repeat(slots, [&](AffineExpr step) {
      fetch(step, /*onlyToCache=*/false);
      b.commitCopies();
    });
    if (b.isEarly())
      repeat(std::min(steps - slots, kCachedSteps), [&](AffineExpr step) {
        fetch(step + slots, /*onlyToCache=*/true);
      });
    b.awaitEarlier();
    RowPass(b, team, schedule.prologue, vector, vectors.run)
        .reduce(tile.evaluator);
    stage(loadVectors(b.space.constant(0)));

    AffineExpr count = b.space.constant(steps);
    sums.values =
        b.loop(count, sums.values, [&](AffineExpr step, const Lanes &state) {
          sums.values = state;
          SmallVector<std::function<void()>> next;
          if (steps > 1)
            next = loadVectors(b.clamp(step + 1, count));
          b.awaitCopies(slots - 1);
          b.barrier();
          multiply(step, sums);
          b.barrier();
          b.whenBelow(step, b.space.constant(steps - slots),
                      [&](AffineExpr early) {
                        fetch(early + slots, /*onlyToCache=*/false);
                      });
          b.commitCopies();
          b.when(b.less(step + 1, count), [&] { stage(next); });
          return sums.values;
        });
  });
  return spill(sums);
}

Sums products::runMatmul(Tile &tile) { return Matmul(tile).run(); }
