#include "Hopper.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/ScopedPrinter.h"

using namespace mlir;
using namespace mlir::xopt;

Barriers::Barriers(KernelBuilder &b, int64_t count, int64_t arrivals)
    : b(b), memory(b.allocateShared(b.getI64Type(), count)) {
  b.whenBelow(b.getThread(), b.space.constant(count), [&](AffineExpr index) {
    b.ptx("mbarrier.init.shared::cta.b64 [$0], $1;", "l,n,~{memory}",
          {address(index), b.integer(arrivals, 32)});
  });
}

void Barriers::arrive(AffineExpr index) {
  b.ptx("mbarrier.arrive.shared::cta.b64 _, [$0];", "l,~{memory}",
        address(index));
}

void Barriers::expect(AffineExpr index, Int bytes) {
  b.ptx("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;",
        "l,r,~{memory}", {address(index), bytes.get(b)});
}

void Barriers::await(AffineExpr index, Int phase) {
  b.ptx("{\n.reg .pred done;\nretry:\n"
        "mbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1;\n"
        "@!done bra retry;\n}",
        "l,r,~{memory}", {address(index), (phase % 2).get(b)});
}

void xopt::fenceAsyncProxy(KernelBuilder &b) {
  b.ptx("fence.proxy.async.shared::cta;", "~{memory}", {});
}

/// `{$first, ...}`.
static std::string listOperands(size_t first, size_t count) {
  auto names = llvm::map_range(llvm::seq(first, first + count), [](size_t i) {
    return "$" + std::to_string(i);
  });
  return "{" + llvm::join(llvm::to_vector(names), ", ") + "}";
}

void xopt::copyTensor(KernelBuilder &b, Value shared, Value map,
                      ArrayRef<AffineExpr> coordinates, Value barrier) {
  Lanes operands{shared, map, barrier};
  std::string constraints = "l,l,l,";
  for (AffineExpr coordinate : llvm::reverse(coordinates)) {
    operands.push_back(Int(b, coordinate).get(b));
    constraints += "r,";
  }
  b.ptx(llvm::formatv("cp.async.bulk.tensor.{0}d.shared::cluster.global."
                      "mbarrier::complete_tx::bytes [$0], [$1, {1}], [$2];",
                      coordinates.size(), listOperands(3, coordinates.size())),
        constraints + "~{memory}", operands);
}

/// PTX that updates `registers`, which come first among the operands.
static Lanes update(KernelBuilder &b, const Twine &text, Lanes registers,
                    ValueRange operands = {}, StringRef constraints = "") {
  std::string outputs, ties;
  for (auto [index, value] : llvm::enumerate(registers)) {
    outputs += value.getType().isF32() ? "=f," : "=r,";
    ties += std::to_string(index) + ",";
  }
  auto types = llvm::to_vector(ValueRange(registers).getTypes());
  llvm::append_range(registers, operands);
  return b.ptx(text, outputs + ties + constraints + "~{memory}", registers,
               types);
}

/// The descriptor of a matrix, from the element at `offset` on.
static Value describe(KernelBuilder &b, const SwizzledMatrix &matrix,
                      int64_t offset) {
  // Its fields count 16 bytes. Only the low word varies.
  constexpr int64_t kAddresses = 1 << 18, kRowUnits = 8, kSwizzle128 = 1 << 30;
  Int address(
      b, LLVM::PtrToIntOp::create(b, b.getI32Type(), matrix.memory.pointer));
  int64_t panelUnits = matrix.rows * kRowUnits;
  Int low = address % kAddresses / 16 + (offset / 8 + (panelUnits << 16));
  return LLVM::BitcastOp::create(
      b, b.getI64Type(),
      b.pack(toLanes(b, {low, 8 * kRowUnits | kSwizzle128})));
}

AsyncProduct::AsyncProduct(KernelBuilder &b, Fragments initial, bool adds,
                           Lanes lhs, const SwizzledMatrix &rhs,
                           bool transposesRhs)
    : b(b), sums(std::move(initial)) {
  size_t count = sums.values.size();
  if (!adds)
    sums.values.assign(count, LLVM::UndefOp::create(b, b.getF32Type()));

  // Passing the registers through the fence keeps their writes before it.
  sums.values.append(lhs);
  Lanes fenced = update(b, "wgmma.fence.sync.aligned;", sums.values);
  sums.values.assign(fenced.begin(), fenced.begin() + count);
  lhs.assign(fenced.begin() + count, fenced.end());

  std::string text = llvm::formatv(
      "wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} {2}, {3}, "
      "${4}, ${5}, 1, 1, ${6};",
      sums.columns, llvm::to_string(rhs.memory.elementType),
      listOperands(0, count), listOperands(2 * count, 4), 2 * count + 4,
      2 * count + 5, 2 * count + 6);
  constexpr int64_t kPanel = SwizzledMatrix::kPanelColumns;
  for (int64_t k = 0; k < 4 * std::ssize(lhs); k += 16) {
    int64_t offset = transposesRhs ? k / kPanel * rhs.rows * kPanel + k % kPanel
                                   : k * kPanel;
    Lanes operands(ArrayRef(lhs).slice(k / 4, 4));
    operands.push_back(describe(b, rhs, offset));
    operands.push_back(b.integer(adds || k > 0, 32));
    // wgmma's own form is a transposed right operand.
    operands.push_back(b.integer(!transposesRhs, 32));
    sums.values = update(b, text, sums.values, operands, "r,r,r,r,l,n,n,");
  }
  b.ptx("wgmma.commit_group.sync.aligned;", "~{memory}", {});
}

Fragments AsyncProduct::await(int64_t later) {
  sums.values = update(b, "wgmma.wait_group.sync.aligned " + Twine(later) + ";",
                       sums.values);
  return sums;
}

Lanes xopt::pin(KernelBuilder &b, const Lanes &values) {
  return update(b, "", values);
}
