// The matrix-vector family. Its time is that of reading the weights, so all of
// it is arranged to keep loads of weights in flight: a thread issues a batch
// before it uses any, and issues the first before the prologue starts.

#include "Families.h"
#include "RowPass.h"

using namespace mlir;
using namespace mlir::xopt;

namespace {

/// The weights of one column of a product.
struct WeightRow {
  Memory memory;
  AffineExpr start;
};

/// A chunk of each weight row of an item, on its way from memory.
struct WeightChunks {
  Chunk chunk;
  SmallVector<Value> packed;
};
using Batch = SmallVector<WeightChunks>;

class MatvecEmitter {
public:
  MatvecEmitter(KernelContext context, const MatvecSchedule &schedule)
      : b(context.b), evaluator(context.evaluator), options(context.options),
        schedule(schedule), type(getElementTypeOrSelf(schedule.vectors)),
        vectors(schedule.mostVectors), live(getSizes(schedule.vectors)[0]),
        depth(getSizes(schedule.vectors)[1]),
        width(kAccessBytes / getElementBytes(type)) {}

  void emit();

private:
  int64_t chooseTeamSize();
  void emitSection(const MatvecSection &section, Team &team, AffineExpr block);
  void stageVectors();
  Batch issue(Team &team, ArrayRef<WeightRow> rows, AffineExpr firstStep,
              int64_t steps);
  Lanes accumulate(const Batch &batch, Lanes sums);

  KernelBuilder &b;
  Evaluator &evaluator;
  const GenerateKernelsOptions &options;
  const MatvecSchedule &schedule;
  Type type;
  /// The most vectors, and how many there are. The rest repeat the last.
  int64_t vectors;
  AffineExpr live;
  AffineExpr depth;
  int64_t width;
  Memory staged;
};

} // namespace

/// How many threads share an item. More threads mean more, smaller blocks.
int64_t MatvecEmitter::chooseTeamSize() {
  if (options.matvecThreads != 0)
    return options.matvecThreads;
  int64_t items = 0, columns = 0;
  for (const MatvecSection &section : schedule.sections)
    items += section.items;
  for (int64_t count : schedule.columnsComputed.values())
    columns += count;
  int64_t chunks = estimate(depth) / width;

  // Eight threads read a whole 128-byte line at a time.
  constexpr int64_t kLeastThreads = 8, kBlocksToFill = 4;
  int64_t size = kLeastThreads;
  for (; size < kBlockThreads && size < chunks; size *= 2) {
    int64_t loads = llvm::divideCeilSigned(chunks, size) * columns / items;
    int64_t blocks = items * size / kBlockThreads;
    bool fillsChip = blocks >= kBlocksToFill * options.multiprocessors;
    // Each block repeats the prologue, so one that has it takes several
    // batches.
    bool hasSeveralBatches = loads > options.matvecLoads &&
                             (!schedule.prologue || size < kWarpThreads);
    if (!hasSeveralBatches && (fillsChip || loads < options.matvecLoads))
      break;
  }
  return size;
}

void MatvecEmitter::stageVectors() {
  int64_t teams = fitThreads(vectors);
  Team team(b, kBlockThreads / teams);
  const RowSchedule &rows = *schedule.prologue;
  Value isLive = b.less(team.getIndexInBlock(), rows.rows);
  RowPass pass(b, team, rows, b.clamp(team.getIndexInBlock(), rows.rows),
               width);
  pass.prefetch(evaluator, schedule.vectors);
  pass.reduce(evaluator);
  pass.forEachChunk([&](const Exprs &positions, Value active) {
    Lanes values = evaluator.evaluate(schedule.vectors, positions);
    b.when(b.both(isLive, active), [&] { b.store(staged, positions, values); });
  });
  b.barrier();
}

Batch MatvecEmitter::issue(Team &team, ArrayRef<WeightRow> rows,
                           AffineExpr firstStep, int64_t steps) {
  Batch batch;
  for (int64_t step = 0; step < steps; ++step) {
    WeightChunks &loaded = batch.emplace_back();
    loaded.chunk = team.getChunk(firstStep + step, depth, width);
    for (const WeightRow &row : rows)
      loaded.packed.push_back(
          b.stream(row.memory, row.start + loaded.chunk.columns[0]));
  }
  // ptxas would delay each load to save registers.
  if (steps > 0)
    b.syncWarp();
  return batch;
}

/// `sums` holds one value for each weight row and vector, in that order.
Lanes MatvecEmitter::accumulate(const Batch &batch, Lanes sums) {
  for (const auto &[chunk, packed] : batch) {
    for (int64_t vector = 0; vector < vectors; ++vector) {
      AffineExpr row = b.space.constant(vector);
      if (!b.space.isLess(row, live))
        row = b.clamp(row, live);
      Exprs positions = b.consecutive(depth * row + chunk.columns[0], width);
      Lanes x = schedule.prologue
                    ? b.load(staged, positions)
                    : evaluator.evaluate(schedule.vectors, positions);
      for (auto [row, weights] : llvm::enumerate(packed)) {
        Value &sum = sums[row * vectors + vector];
        Value term = b.dot(b.unpack(weights), x);
        sum = b.select(chunk.active, b.add(sum, term), sum);
      }
    }
  }
  return sums;
}

void MatvecEmitter::emitSection(const MatvecSection &section, Team &team,
                                AffineExpr block) {
  AffineExpr items = b.space.constant(section.items);
  AffineExpr slot = block * team.getTeamsPerBlock() + team.getIndexInBlock();
  AffineExpr item = b.clamp(slot, items);

  // The epilogue says which rows of which weights this item needs.
  const Kernel &kernel = evaluator.getKernel();
  SmallVector<Element> outputs =
      getOutputs(b.space, section, item, [&](AffineExpr count) {
        return b.clamp(team.getMember(), count);
      });
  Trace trace(kernel, b.space);
  for (auto [root, position] : outputs)
    trace.visitRoot(root, position);
  auto columns = getColumns(b.space, kernel, trace);
  SmallVector<WeightRow> rows;
  for (auto [product, column] : columns) {
    StridedView weights = *getStridedView(product.getRhs());
    rows.push_back({evaluator.getMemory(cast<BlockArgument>(weights.base)),
                    weights.offset + column * weights.layout.strides[1]});
  }

  int64_t steps = estimate(team.getSteps(depth, width));
  int64_t stepsPerBatch =
      std::clamp<int64_t>(options.matvecLoads / std::ssize(rows), 1, steps);
  Batch first = issue(team, rows, b.space.constant(0), stepsPerBatch);
  evaluator.prefetch(outputs);
  if (schedule.prologue)
    stageVectors();
  Lanes sums = accumulate(first, Lanes(rows.size() * vectors, b.f32(0)));

  // The loop takes the batches in which every thread has all its chunks.
  int64_t fullSteps = estimate(depth) / (width * team.getSize());
  int64_t batches = std::max<int64_t>(fullSteps / stepsPerBatch, 1);
  sums =
      b.loop(b.space.constant(batches - 1), sums,
             [&](AffineExpr batch, const Lanes &state) {
               AffineExpr step = (batch + 1) * stepsPerBatch;
               return accumulate(issue(team, rows, step, stepsPerBatch), state);
             });
  int64_t done = batches * stepsPerBatch;
  sums =
      accumulate(issue(team, rows, b.space.constant(done), steps - done), sums);
  sums = team.reduce(ReduceKind::Sum, sums);

  Value isLive = b.less(slot, items);
  auto hasVector = [&](AffineExpr count) {
    return b.less(team.getMember(), count);
  };
  b.when(b.both(isLive, hasVector(b.space.constant(kMaxVectors))), [&] {
    for (const auto &[sum, vector, column] : getSums(b.space, kernel, trace)) {
      auto product = sum.tensor.getDefiningOp<MatmulOp>();
      int64_t row =
          llvm::find(columns, std::pair(product, column)) - columns.begin();
      Value total = sums[row * vectors];
      for (int64_t i = 1; i < vectors; ++i)
        total = b.select(b.less(b.space.constant(i - 1), vector),
                         sums[row * vectors + i], total);
      evaluator.define(sum, b.round(total, product.getType()));
    }
    SmallVector<Evaluator::Store> stores;
    for (auto [root, position] : outputs)
      stores.push_back(
          {root, {position}, hasVector(countVectors(section, root))});
    evaluator.store(stores);
  });
}

void MatvecEmitter::emit() {
  Team team(b, std::max(chooseTeamSize(), kMaxVectors));
  if (schedule.prologue)
    staged = b.allocateShared(type, vectors * estimate(depth));

  // Each section has its own run of blocks.
  SmallVector<int64_t> starts{0};
  for (const MatvecSection &section : schedule.sections)
    starts.push_back(
        starts.back() +
        llvm::divideCeilSigned(section.items, team.getTeamsPerBlock()));
  AffineExpr block = b.setBlocks(b.space.constant(starts.back()));
  for (size_t i = 0; i < schedule.sections.size(); ++i) {
    Value hasVectors = b.less(b.space.constant(0), live);
    b.when(b.both(hasVectors, b.less(b.space.constant(starts[i] - 1), block)),
           [&] {
             b.whenBelow(block - starts[i],
                         b.space.constant(starts[i + 1] - starts[i]),
                         [&](AffineExpr local) {
                           emitSection(schedule.sections[i], team, local);
                         });
           });
  }
}

void xopt::emitKernel(KernelContext context, const MatvecSchedule &schedule) {
  MatvecEmitter(context, schedule).emit();
}
