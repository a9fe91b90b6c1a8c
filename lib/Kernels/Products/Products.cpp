// The family of products with few vectors. Its time is that of reading the
// weights, so all of it is arranged to keep loads of weights in flight, from
// before the launches that make the vectors have ended.

#include "Stages.h"

using namespace mlir;
using namespace mlir::xopt;
using namespace mlir::xopt::products;

void xopt::emitKernel(KernelContext context, const ProductSchedule &schedule) {
  KernelBuilder &b = context.b;
  SmallVector<Tiling> tilings = chooseTilings(schedule, context.options);
  auto emitSection = [&](const ProductSection &section, Tiling tiling) {
    Tile tile(context, schedule, section, tiling,
              b.setBlocks(b.space.constant(tiling.getBlocks())));
    Epilogue epilogue(tile);
    epilogue.run(schedule.usesTensorCores() ? runMatmul(tile)
                                            : runMatvec(tile, epilogue));
  };
  b.when(b.less(b.space.constant(0), schedule.prologue.rows), [&] {
    for (auto [section, tiling] : llvm::zip(schedule.sections, tilings))
      b.addPart([&] { emitSection(section, tiling); });
  });
}
