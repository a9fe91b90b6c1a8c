// The attention family: one block for each query of each head. Each team of the
// block takes its own keys and keeps an online softmax; at the end they merge.

#include "Families.h"
#include "Team.h"

#include <cmath>

using namespace mlir;
using namespace mlir::xopt;

namespace {

/// A softmax-weighted sum so far. `total` and `output` are scaled by
/// `exp(-max)`; `output` holds this thread's features.
struct Softmax {
  Value max, total;
  Lanes output;

  static Softmax unpack(const Lanes &state) {
    return {state[0], state[1], Lanes(llvm::drop_begin(state, 2))};
  }
  Lanes pack() const {
    Lanes state{max, total};
    llvm::append_range(state, output);
    return state;
  }
};

/// One key and its value: this thread's chunks of both, packed.
struct Entry {
  Value bias, isVisible;
  Lanes key, value;
};

class AttentionEmitter {
public:
  AttentionEmitter(KernelContext context, AttentionOp op)
      : b(context.b), evaluator(context.evaluator), op(op),
        querySizes(getSizes(op.getQuery())), keySizes(getSizes(op.getKey())),
        headSize(querySizes[3]),
        width(fitWidth(kAccessBytes / getElementBytes(op.getType()), headSize)),
        team(b, fitThreads(estimate(headSize) / width, kWarpThreads)) {}

  void emit();

private:
  Lanes loadChunks(Value tensor, AffineExpr head, AffineExpr row);
  Entry loadEntry(AffineExpr slot);
  Lanes getScores(ArrayRef<Entry> entries, const Lanes &query);
  Value rescale(Softmax &softmax, Value max);
  Softmax update(Softmax softmax, ArrayRef<Entry> entries, const Lanes &scores);
  void mergeAndStore(Softmax softmax);

  KernelBuilder &b;
  Evaluator &evaluator;
  AttentionOp op;
  Exprs querySizes, keySizes;
  AffineExpr headSize;
  int64_t width;
  Team team;
  /// The block's batch, head and query.
  Exprs at;
  SmallVector<Chunk> chunks;
};

} // namespace

Lanes AttentionEmitter::loadChunks(Value tensor, AffineExpr head,
                                   AffineExpr row) {
  Lanes packed;
  for (const Chunk &chunk : chunks) {
    Element first =
        getElement(b.space, tensor, {at[0], head, row, chunk.columns[0]});
    packed.push_back(b.pack(
        evaluator.evaluate(tensor, b.consecutive(first.position, width))));
  }
  return packed;
}

Entry AttentionEmitter::loadEntry(AffineExpr slot) {
  Entry entry;
  entry.isVisible = b.less(slot, keySizes[2]);
  AffineExpr key = b.clamp(slot, keySizes[2]);
  if (Value bias = op.getBias()) {
    Element element = getElement(b.space, bias, {at[0], at[1], at[2], key});
    entry.bias = b.widen(evaluator.evaluate(bias, element.position).front());
    entry.isVisible =
        b.both(entry.isVisible, b.isUnequal(entry.bias, b.f32(-INFINITY)));
  }
  AffineExpr group = b.space.simplify(querySizes[1].floorDiv(keySizes[1]));
  AffineExpr head = b.space.simplify(at[1].floorDiv(group));
  Lanes both = b.choose(
      entry.isVisible,
      [&] {
        Lanes loaded = loadChunks(op.getKey(), head, key);
        loaded.append(loadChunks(op.getValue(), head, key));
        return loaded;
      },
      [&] {
        Lanes zeros(width, b.zero(op.getType().getElementType()));
        return Lanes(2 * chunks.size(), b.pack(zeros));
      });
  entry.key = Lanes(ArrayRef(both).take_front(chunks.size()));
  entry.value = Lanes(ArrayRef(both).take_back(chunks.size()));
  return entry;
}

Lanes AttentionEmitter::getScores(ArrayRef<Entry> entries, const Lanes &query) {
  Lanes scores;
  for (const Entry &entry : entries) {
    Value sum = b.f32(0);
    for (auto [chunk, q, k] : llvm::zip(chunks, query, entry.key)) {
      Lanes features = b.unpack(q);
      sum =
          b.select(chunk.active, b.add(sum, b.dot(features, b.unpack(k))), sum);
    }
    scores.push_back(sum);
  }
  scores = team.reduce(ReduceKind::Sum, scores);
  for (auto [score, entry] : llvm::zip(scores, entries)) {
    score = b.mul(score, b.f32(op.getScale().convertToDouble()));
    if (FloatAttr softcap = op.getSoftcapAttr()) {
      Value cap = b.f32(softcap.getValueAsDouble());
      score = b.mul(b.tanh(b.div(score, cap)), cap);
    }
    if (entry.bias)
      score = b.add(score, entry.bias);
    score = b.select(entry.isVisible, score, b.f32(-INFINITY));
  }
  return scores;
}

/// Moves the sums to a new maximum, and returns what to subtract from a score.
Value AttentionEmitter::rescale(Softmax &softmax, Value max) {
  Value isUnset = b.isEqual(max, b.f32(-INFINITY));
  Value shift = b.select(isUnset, b.f32(0), max);
  Value factor = b.exp(b.sub(softmax.max, shift));
  softmax.max = max;
  softmax.total = b.mul(softmax.total, factor);
  for (Value &feature : softmax.output)
    feature = b.mul(feature, factor);
  return shift;
}

Softmax AttentionEmitter::update(Softmax softmax, ArrayRef<Entry> entries,
                                 const Lanes &scores) {
  Value max = softmax.max;
  for (Value score : scores)
    max = b.combine(ReduceKind::Max, max, score);
  Value shift = rescale(softmax, max);
  for (auto [score, entry] : llvm::zip(scores, entries)) {
    Value weight = b.exp(b.sub(score, shift));
    softmax.total = b.add(softmax.total, weight);
    Value *output = softmax.output.begin();
    for (Value chunk : entry.value) {
      for (Value feature : b.unpack(chunk)) {
        *output = b.fma(weight, b.widen(feature), *output);
        ++output;
      }
    }
  }
  return softmax;
}

void AttentionEmitter::mergeAndStore(Softmax softmax) {
  Team block(b, kBlockThreads);
  rescale(softmax, block.reduce(ReduceKind::Max, {softmax.max}).front());

  // Teams meet within each warp first, and warps then in shared memory.
  constexpr int64_t kWarps = kBlockThreads / kWarpThreads;
  for (int64_t mask = team.getSize(); mask < kWarpThreads; mask *= 2)
    for (Value &feature : softmax.output)
      feature = b.add(feature, b.exchange(feature, mask));
  Memory partials =
      b.allocateShared(b.getF32Type(), kWarps * estimate(headSize));
  AffineExpr warp = b.getThread().floorDiv(kWarpThreads);
  Value isFirstTeam =
      b.less(b.getThread() % kWarpThreads, b.space.constant(team.getSize()));
  for (size_t i = 0; i < chunks.size(); ++i)
    b.when(b.both(isFirstTeam, chunks[i].active), [&] {
      b.store(partials,
              b.consecutive(warp * headSize + chunks[i].columns[0], width),
              ArrayRef(softmax.output).slice(i * width, width));
    });
  // The barrier in this reduction also publishes the partial sums.
  Value counted = b.select(team.isLeader(), softmax.total, b.f32(0));
  Value total = block.reduce(ReduceKind::Sum, {counted}).front();

  b.whenBelow(b.getThread(), headSize, [&](AffineExpr feature) {
    Value sum = b.f32(0);
    for (int64_t part = 0; part < kWarps; ++part)
      sum = b.add(sum, b.load(partials, headSize * part + feature).front());
    Value mean = b.div(sum, total);
    if (op.getSafe())
      mean = b.select(b.isEqual(total, b.f32(0)), sum, mean);
    Element output = getElement(b.space, op, {at[0], at[1], at[2], feature});
    evaluator.define(output, b.round(mean, op.getType()));
    evaluator.store(Evaluator::Store{op, {output.position}});
  });
}

void AttentionEmitter::emit() {
  ArrayRef<AffineExpr> grid = ArrayRef(querySizes).drop_back();
  AffineExpr block = b.setBlocks(product(b.getContext(), grid));
  for (auto [index, size] : llvm::zip(b.space.delinearize(block, grid), grid))
    at.push_back(b.bind(b.index(index), size));
  for (int64_t step = 0; step < estimate(team.getSteps(headSize, width));
       ++step)
    chunks.push_back(team.getChunk(b.space.constant(step), headSize, width));
  Lanes query = loadChunks(op.getQuery(), at[1], at[2]);

  // Keys and values together, a thread has up to eight loads in flight.
  int64_t teams = team.getTeamsPerBlock();
  int64_t keysPerStep =
      std::clamp<int64_t>(llvm::divideCeilSigned(estimate(keySizes[2]), teams),
                          1, std::max<int64_t>(4 / std::ssize(chunks), 1));
  Softmax start{b.f32(-INFINITY), b.f32(0),
                Lanes(chunks.size() * width, b.f32(0))};
  Lanes state =
      b.loop(keySizes[2].ceilDiv(teams * keysPerStep), start.pack(),
             [&](AffineExpr step, const Lanes &state) {
               SmallVector<Entry> entries;
               for (int64_t i = 0; i < keysPerStep; ++i)
                 entries.push_back(loadEntry((step * keysPerStep + i) * teams +
                                             team.getIndexInBlock()));
               Lanes scores = getScores(entries, query);
               return update(Softmax::unpack(state), entries, scores).pack();
             });
  mergeAndStore(Softmax::unpack(state));
}

void xopt::emitKernel(KernelContext context,
                      const AttentionSchedule &schedule) {
  AttentionEmitter(context, schedule.op).emit();
}
