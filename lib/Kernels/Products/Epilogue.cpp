#include "Stages.h"

using namespace mlir;
using namespace mlir::xopt;
using namespace mlir::xopt::products;

/// The floats in a 16-byte access.
constexpr int64_t kFloats = 4;

static int64_t getMostThreads(const Tile &tile) {
  return kBlockThreads / fitThreads(tile.schedule.mostVectors);
}

static int64_t chooseLength(const Tile &tile) {
  int64_t items = tile.tiling.unitItems;
  int64_t length =
      fitThreads(llvm::divideCeilSigned(items, getMostThreads(tile)), 8);
  // A head then fits a warp, which reduces it without a barrier.
  if (tile.section.group > 1)
    length = std::max(length, kFloats);
  return fitWidth(length,
                  tile.b.space.constant(std::gcd(items, tile.section.items)));
}

Epilogue::Epilogue(Tile &tile)
    : b(tile.b), evaluator(tile.evaluator), tile(tile), section(tile.section),
      length(chooseLength(tile)),
      team(b,
           fitThreads(tile.tiling.unitItems / length, getMostThreads(tile))) {
  AffineExpr unitItems = b.space.constant(tile.tiling.unitItems);
  for (int64_t step = 0; step < estimate(team.getSteps(unitItems, length));
       ++step) {
    Chunk chunk = team.getChunk(b.space.constant(step), unitItems, length);
    AffineExpr first = chunk.columns[0];
    isActive.push_back(
        b.both(chunk.active, b.less(tile.unit * unitItems + first,
                                    b.space.constant(section.items))));
    items.append(b.consecutive(tile.getUnitItem(first.floorDiv(length), length),
                               length));
  }
  needs.emplace(
      b.space, evaluator.getKernel(), section, items,
      [&](AffineExpr count) { return b.clamp(team.getIndexInBlock(), count); });
}

void Epilogue::prefetch() {
  SmallVector<Element> wanted;
  for (auto [root, positions] : llvm::zip(section.roots, needs->positions))
    for (AffineExpr position : positions)
      wanted.push_back({root, position});
  evaluator.prefetch(wanted);
}

/// Loads the whole aligned run around a sum, since its neighbours are next.
Value Epilogue::read(const Sums &sums, AffineExpr vector, size_t stream,
                     AffineExpr item) {
  int64_t width =
      fitWidth(std::min(length, kFloats), b.space.constant(sums.items));
  std::optional<int64_t> lane = asConstant(b.space.simplify(item % width));
  AffineExpr first = item - lane.value_or(0);
  auto locate = [&](int64_t part) {
    return b.space.simplify(
        sums.getOffset(b.space.constant(part), vector, stream, first));
  };
  Lanes &totals = loaded[{sums.memory.pointer, locate(0)}];
  if (totals.empty() || !b.isVisible(totals[0])) {
    auto load = [&](int64_t part) {
      return b.load(sums.memory, b.consecutive(locate(part), lane ? width : 1));
    };
    totals = load(0);
    for (int64_t part = 1; part < sums.parts; ++part)
      for (auto [total, term] : llvm::zip(totals, load(part)))
        total = b.add(total, term);
  }
  return totals[lane.value_or(0)];
}

/// Adds up the block's parts of each sum, and leaves that in the scratch.
void Epilogue::share(const Sums &own, const Sums &shared) {
  int64_t width = std::min(own.items, kFloats), perVector = own.items / width;
  AffineExpr count = b.space.constant(shared.vectors * perVector);
  for (int64_t first = 0; first < estimate(count); first += kBlockThreads) {
    b.whenBelow(b.getThread() + first, count, [&](AffineExpr index) {
      AffineExpr vector = index.floorDiv(perVector),
                 item = index % perVector * width;
      for (size_t stream = 0; stream < section.streams.size(); ++stream) {
        Lanes totals;
        for (AffineExpr each : b.consecutive(item, width))
          totals.push_back(read(own, vector, stream, each));
        b.store(shared.memory,
                b.consecutive(shared.getOffset(tile.split, vector, stream,
                                               tile.part * own.items + item),
                              width),
                totals);
      }
    });
  }
}

/// Gives the evaluator the elements of products.
void Epilogue::define(const Sums &sums) {
  for (const auto &[element, vector, column, index] : needs->sums) {
    AffineExpr item = items[index];
    if (section.group > 1)
      item = tile.unit * section.group + column % section.group;
    AffineExpr local = b.space.simplify(item % tile.tiling.unitItems);
    // The stream is as a rule evident. If not, it is found at run time.
    Value sum;
    for (auto [number, stream] : llvm::enumerate(section.streams)) {
      AffineExpr distance =
          b.space.simplify(section.getColumn(b.space, stream, item) - column);
      if (MatmulOp(stream.product) != element.tensor.getDefiningOp() ||
          asConstant(distance).value_or(0) != 0)
        continue;
      Value candidate = read(sums, vector, number, local);
      sum = sum && distance != 0
                ? b.select(b.isEqual(b.index(distance), b.integer(0)),
                           candidate, sum)
                : candidate;
      if (distance == 0)
        break;
    }
    evaluator.define(element, b.round(sum, element.tensor.getType()));
  }
}

/// Over the unit's items.
Value Epilogue::reduce(const EpilogueTrace::Row &row) {
  ReduceKind kind = Evaluator::getRowKind(row.op);
  Lanes terms = evaluator.getRowTerms(row.op, row.terms);
  Value total = b.identity(kind, terms[0].getType());
  for (auto [index, term] : llvm::enumerate(terms))
    total =
        b.select(isActive[index / length], b.combine(kind, total, term), total);
  return team.reduce(kind, {total}).front();
}

void Epilogue::defineRow(const EpilogueTrace::Row &row, Value total) {
  for (AffineExpr index : row.rows)
    evaluator.defineRow(row.op, index, total);
}

void Epilogue::storeColumns() {
  for (const EpilogueTrace::Row &row : needs->rows)
    defineRow(row, reduce(row));
  SmallVector<Evaluator::Store> stores;
  for (auto [index, root] : llvm::enumerate(section.roots)) {
    Value hasVector =
        b.less(team.getIndexInBlock(), section.countVectors(index));
    ArrayRef<AffineExpr> rest = needs->positions[index];
    size_t perRun = rest.size() / isActive.size();
    for (Value isLive : isActive) {
      // Partners that lie far apart are runs of their own.
      size_t sides = section.pairDistance > 1 ? 2 : 1;
      Exprs positions;
      for (size_t side = 0; side < sides; ++side)
        for (size_t i = side; i < perRun; i += sides)
          positions.push_back(rest[i]);
      stores.push_back({root, positions, b.both(hasVector, isLive)});
      rest = rest.drop_front(perRun);
    }
  }
  evaluator.store(stores);
}

void Epilogue::storeTotals() {
  // The loads of so many totals are in flight together.
  constexpr int64_t kTotalsAtOnce = 16;
  AffineExpr units = b.space.constant(tile.tiling.units);
  AffineExpr vectors = b.space.constant(tile.schedule.mostVectors);
  SmallVector<Memory> totals;
  for (const EpilogueTrace::Row &row : needs->rows) {
    Value total = reduce(row);
    int64_t floats =
        estimate(vectors * units) * getElementBytes(total.getType()) / 4;
    totals.push_back(
        {b.addScratch({floats, 0}).floats.pointer, total.getType()});
    b.when(b.both(team.isLeader(), b.less(team.getIndexInBlock(), vectors)),
           [&] {
             b.store(totals.back(), team.getIndexInBlock() * units + tile.unit,
                     total);
           });
  }

  Value isLast =
      b.arriveLast(b.addScratch({0, 1}).counters, b.space.constant(0),
                   b.integer(tile.tiling.units, 32));
  b.when(isLast, [&] {
    Team wide(b, getMostThreads(tile));
    AffineExpr vector = b.clamp(wide.getIndexInBlock(), vectors);
    EpilogueTrace last(b.space, evaluator.getKernel(), section, items,
                       [&](AffineExpr count) {
                         return b.clamp(wide.getIndexInBlock(), count);
                       });
    for (auto [row, memory] : llvm::zip_equal(last.rows, totals)) {
      ReduceKind kind = Evaluator::getRowKind(row.op);
      int64_t steps = estimate(wide.getSteps(units, 1)),
              atOnce = std::min(steps, kTotalsAtOnce);
      auto add = [&](AffineExpr round, const Lanes &state) {
        Value total = state[0];
        for (AffineExpr step : b.consecutive(round * atOnce, atOnce)) {
          Chunk chunk = wide.getChunk(step, units, 1);
          Value term =
              b.load(memory, vector * units + chunk.columns[0]).front();
          total = b.select(chunk.active, b.combine(kind, total, term), total);
        }
        return Lanes{total};
      };
      Lanes own = b.loop(b.space.constant(steps).ceilDiv(atOnce),
                         {b.identity(kind, memory.elementType)}, add);
      defineRow(row, wide.reduce(kind, own).front());
    }
    SmallVector<Evaluator::Store> stores;
    for (auto [index, root] : llvm::enumerate(section.roots))
      stores.push_back(
          {root, last.positions[index],
           b.both(wide.isLeader(), b.less(wide.getIndexInBlock(),
                                          section.countVectors(index)))});
    evaluator.store(stores);
  });
}

void Epilogue::finish(const Sums &sums) {
  // Without a reduction, threads that have no vector need not take part.
  AffineExpr vectors = b.space.constant(tile.schedule.mostVectors);
  b.when(needs->rows.empty() ? b.less(team.getIndexInBlock(), vectors)
                             : nullptr,
         [&] {
           define(sums);
           section.isTotal ? storeTotals() : storeColumns();
         });
}

void Epilogue::run(const Sums &sums) {
  const Tiling &tiling = tile.tiling;
  if (tiling.getBlocksPerUnit() == 1)
    return finish(sums);
  auto padded = int64_t(llvm::alignTo<kFloats>(tiling.parts * tiling.items));
  Sums shared{tiling.splits, tile.schedule.mostVectors, padded,
              padded * std::ssize(section.streams)};
  Scratch scratch =
      b.addScratch({tiling.units * shared.getSize(), tiling.units});
  shared.memory = b.advance(scratch.floats, tile.unit * shared.getSize());
  share(sums, shared);
  Value count = b.integer(tiling.getBlocksPerUnit(), 32);
  b.when(b.arriveLast(scratch.counters, tile.unit, count),
         [&] { finish(shared); });
}
