#include "../Simplify.h"
#include "Clusters.h"
#include "mlir/IR/IRMapping.h"
#include "xopt/Analysis/Program.h"
#include "xopt/Passes.h"

namespace mlir::xopt {
#define GEN_PASS_DEF_FUSE
#include "xopt/Passes.h.inc"

namespace {
/// Copies a cluster into a fusion. Ops and operands are ordered by a walk from
/// the roots, so that equal kernels come out the same wherever they stand.
class FusionBuilder {
public:
  explicit FusionBuilder(const Cluster &cluster)
      : cluster(cluster), body(std::make_unique<Block>()),
        builder(cluster.anchor->getContext()) {
    builder.setInsertionPointToEnd(body.get());
  }

  FusionOp build() && {
    SmallVector<Value> results;
    SmallVector<int64_t> ties;
    for (Value root : cluster.kernel.roots) {
      results.push_back(clone(root));
      auto scatter = results.back().getDefiningOp<ScatterOp>();
      ties.push_back(scatter
                         ? cast<BlockArgument>(scatter.getDest()).getArgNumber()
                         : int64_t{-1});
    }
    Location loc = cluster.kernel.roots.back().getLoc();
    YieldOp::create(builder, loc, results);

    builder.setInsertionPoint(cluster.anchor);
    bool isTied = llvm::any_of(ties, [](int64_t tie) { return tie >= 0; });
    auto fusion =
        FusionOp::create(builder, loc, ValueRange(results).getTypes(), inputs,
                         isTied ? builder.getDenseI64ArrayAttr(ties) : nullptr);
    fusion.getRegion().push_back(body.release());
    return fusion;
  }

private:
  Value addInput(Value value) {
    inputs.push_back(value);
    return body->addArgument(value.getType(), value.getLoc());
  }

  Value clone(Value value) {
    if (Value known = mapping.lookupOrNull(value))
      return known;
    if (!cluster.kernel.computes(value)) {
      mapping.map(value, addInput(value));
      return mapping.lookup(value);
    }
    // A destination gets an operand of its own, which a copy can replace.
    SmallVector<Value> operands;
    Operation *op = value.getDefiningOp();
    for (OpOperand &use : op->getOpOperands())
      operands.push_back(isOverwritten(use) ? addInput(use.get())
                                            : clone(use.get()));
    Operation *copy = builder.clone(*op, mapping);
    copy->setOperands(operands);
    return copy->getResult(0);
  }

  const Cluster &cluster;
  std::unique_ptr<Block> body;
  OpBuilder builder;
  IRMapping mapping;
  SmallVector<Value> inputs;
};

struct Fuse : impl::FuseBase<Fuse> {
  using Base::Base;

  void runOnOperation() override {
    if (matmulRows < 0 || matmulRows > kMaxVectors) {
      getOperation().emitError()
          << "expected matmul-rows from 0 to " << kMaxVectors;
      return signalPassFailure();
    }
    // Every layer asks the same questions.
    IndexSpace::Memo memo;
    auto run = [&](func::FuncOp program) -> LogicalResult {
      for (Operation &op : program.front()) {
        if (isa<UnifiedAttentionOp, FusedAddRmsNormOp>(op))
          return op.emitOpError(
              "must be split by xopt-decompose before it is fused");
      }
      program->removeAttr(kInPlaceAttr);
      simplify(program);
      prepareBoundaries(program);
      Clustering clustering = growClusters(program, matmulRows);
      mergeClusters(program, clustering);

      SmallVector<FusionOp> fusions;
      for (const Cluster &cluster : clustering.clusters)
        fusions.push_back(FusionBuilder(cluster).build());
      for (auto [cluster, fusion] : llvm::zip(clustering.clusters, fusions))
        for (auto [root, result] :
             llvm::zip(cluster.kernel.roots, fusion.getResults()))
          root.replaceAllUsesWith(result);
      for (Operation &op :
           llvm::make_early_inc_range(llvm::reverse(program.front()))) {
        if (!clustering.kept.contains(&op) && !isa<FusionOp>(op)) {
          op.dropAllUses();
          op.erase();
        }
      }
      return success();
    };
    if (failed(forEachEntry(getOperation(), run)))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::xopt
