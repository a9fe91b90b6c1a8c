#ifndef XOPT_PASSES_TD
#define XOPT_PASSES_TD

include "mlir/Pass/PassBase.td"

// A program may be written in upstream's ops alone.
class Xopt_Pass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::mlir::xopt::XoptDialect"];
}

def VerifyProgram : Xopt_Pass<"xopt-verify-program"> {
  let summary = "Checks that the pipeline can compile a module";
  let description = [{
    Op verifiers see one op at a time, and upstream's know nothing of named
    sizes. This pass checks the rest: the module holds one function of one
    block, and perhaps more for its buckets; every op and type is supported; elementwise operands have equal
    sizes; and the arguments give every symbol a value. The other passes on
    tensors start with the same check.
  }];
}

def Simplify : Xopt_Pass<"xopt-simplify"> {
  let summary = "Composes views and updates, and removes repeated and unused ops";
  let description = [{
    It also removes the scatters with which functionalization writes an updated
    view back, where a call has already written there or nobody needs the whole.

    Upstream's `canonicalize` is no substitute: its tensor patterns drop named
    sizes, and some of its `arith` patterns move a rounding.

    ```mlir
    %t = xopt.view %x at <d0 + d1 * 8> : tensor<4x8xf32> to tensor<8x4xf32>
    %r = xopt.view %t at <d0 + 4> : tensor<8x4xf32> to tensor<4xf32>
    // becomes
    %r = xopt.view %x at <d0 * 8 + 1> : tensor<4x8xf32> to tensor<4xf32>
    ```
  }];
}

def Recognize : Xopt_Pass<"xopt-recognize"> {
  let summary = "Finds norms, rotary embeddings, gated activations and attention";
  let description = [{
    Matches by what is computed: operands may come in either order, and views
    are compared by the elements that they select. Attention drops the roundings
    of its scaling and scores, and is rewritten only if nothing else needs its
    probabilities. Every other rewrite keeps each rounding.

    ```mlir
    %n = arith.negf %x
    %e = math.exp %n
    %d = arith.addf %e, %ones
    %s = arith.divf %x, %d
    %y = arith.mulf %s, %up
    // becomes
    %y = xopt.silu_and_mul %x, %up into %empty
    ```
  }];
}

def Decompose : Xopt_Pass<"xopt-decompose"> {
  let summary = "Splits the ops whose parts may belong in different kernels";
  let description = [{
    The sum of an `xopt.fused_add_rms_norm` belongs in the epilogue of the
    product before it, and its norm in the prologue of the next. An
    `xopt.unified_attention` becomes two scatters, which belong in the epilogue
    of the products before it, and an `xopt.ragged_attention`. An `xopt.scan` of
    a few long rows becomes scans of their pieces and of those pieces' totals.

    ```mlir
    %y, %sum = xopt.fused_add_rms_norm %x, %r epsilon 1.0e-5
    // becomes
    %sum = arith.addf %x, %r
    %y = xopt.rms_norm %sum epsilon 1.0e-5 into %x
    ```
  }];
}

def NarrowAttention : Xopt_Pass<"xopt-narrow-attention"> {
  let summary = "Takes from attention the keys that it need not read";
  let description = [{
    Kv heads that are repeated are read once. A mask's comparisons of a key's
    position become ends of each query's range of keys. What remains of the mask
    is still applied, and if there are many keys, reductions find the range in
    which it leaves any alive. Layers that share a mask share those.

    ```mlir
    %keys = xopt.iota <d3>
    %seen = arith.cmpi sle, %keys, %positions
    %bias = arith.select %seen, %zeros, %minus_infinity
    %o = xopt.attention %q, %k, %v bias(%bias)
    // becomes
    %end = arith.addi %positions, %ones
    %o = xopt.attention %q, %k, %v keys(%zeros, %end)
    ```
  }];
}

def SpecializeBuckets : Xopt_Pass<"xopt-specialize-buckets"> {
  let summary = "Adds an entry for each bucket of sizes";
  let options = [
    ListOption<"buckets", "buckets", "int64_t", "The capacities of the buckets">,
  ];
  let description = [{
    The dimensions marked `xopt.bucketed` pick the bucket, or else the first
    symbolic leading dimension of an argument. With two, there is a bucket for
    each pair of capacities.

    Sizes stay symbolic, so that rows past the live count are never touched. The
    capacity becomes a bound on the ops that are compiled otherwise for few rows,
    and a capacity of 1 replaces its symbol. Buckets that come out the same share
    one function. The original serves all other sizes.

    ```mlir
    func.func @main(%x: tensor<?x8xf32, #xopt.sizes<s0>>, ...) { xopt.matmul ... }
    // gains, with buckets=8
    func.func @main_8(...) attributes {xopt.buckets = [array<i64: 8>]} {
      xopt.matmul ... {xopt.most_rows = 8}
    }
    ```
  }];
}

def Fuse : Xopt_Pass<"xopt-fuse"> {
  let summary = "Groups ops into kernels";
  let options = [
    Option<"matmulRows", "matmul-rows", "int64_t", "64",
           "A product of more rows than this, which is at most 64, goes to cuBLAS">,
  ];
  let description = [{
    Visits ops last to first. An op joins the kernel that reads it, if a kernel
    family can run the result; a cheap op is repeated in every kernel that
    reads it; any other starts a kernel. Kernels over the same elements, and
    products of the same vector, are then merged. Neighbours that do not need
    each other then share a launch. What remains outside is calls, library
    products, and views that they can read where they lie.

    ```mlir
    %e = math.exp %x
    %s = xopt.reduce sum %e
    // becomes
    %s = xopt.fusion(%x) { ... math.exp ... xopt.reduce sum ... }
    ```
  }];
}

def EliminateCopies : Xopt_Pass<"xopt-eliminate-copies"> {
  let summary = "Decides which updates happen in place";
  let options = [
    Option<"keepCopies", "keep-copies", "bool", "false",
           "Update nothing in place, as a reference to test against">,
  ];
  let description = [{
    As values, every tied result and every updated argument stands for a copy.
    An update happens in place unless an op still reads elements that it
    overwrites. Such a reader is moved before the update if it can be; calls
    keep their order. Otherwise a copy stays, as a fusion that holds an
    `xopt.copy` with the reason. For a kernel it covers only the box of
    elements that are both overwritten and read.

    Afterwards a tied result always takes its operand's memory, and an updating
    result always lies in its argument.

    ```mlir
    func.func @f(%n: tensor<i64>) -> (tensor<i64> {xopt.updates = 0}) {
      %next = xopt.fusion(%n) { ... arith.addi ... }
    // becomes
      %next = xopt.fusion(%n) ties [0] { ... arith.addi ... }
    ```
  }];
}

def PlanMemory : Xopt_Pass<"xopt-plan-memory"> {
  let summary = "Turns the program into a launch plan";
  let description = [{
    Results, and tensors that calls see, are allocated one by one. All others
    share one arena, in which a slot is reused once its tensor is dead. Each
    fusion becomes a private function; equal fusions share one. It runs after
    `xopt-eliminate-copies`.

    ```mlir
    %y = xopt.fusion(%x) { ... }
    // becomes
    %y = plan.alloc : !plan.buffer<f32[8] strides [1]>
    plan.launch @map_0(%x) into (%y)
    ```
  }];
  let dependentDialects = ["::mlir::xopt::plan::PlanDialect"];
}

def GenerateKernels : Xopt_Pass<"xopt-generate-kernels"> {
  let summary = "Generates a `gpu.func` for each fused function";
  let description = [{
    Kernels whose blocks merge their results share one scratch buffer, and one
    buffer of counters. The plan clears the counters once, and each kernel leaves
    them clear.

    With `overlap`, a kernel waits for those before it only where it first touches
    memory other than arguments that no earlier launch writes. Until then it
    loads weights, and has the L2 cache fetch what it will read next.

    ```mlir
    func.func private @map_0(%x: tensor<8xf32>) -> tensor<8xf32> { ... }
    // becomes
    gpu.module @kernels {
      gpu.func @map_0(%x: !llvm.ptr<1>, %y: !llvm.ptr<1>) kernel
          attributes {plan.blocks = #xopt.expr<1>, ...} { ... }
    }
    ```
  }];
  let options = [
    Option<"multiprocessors", "multiprocessors", "int64_t", "132",
           "The number of multiprocessors to fill">,
    Option<"matvecThreads", "matvec-threads", "int64_t", "0",
           "Threads that share a row of weights: a power of two up to 256, or 0 to choose">,
    Option<"matvecLoads", "matvec-loads", "int64_t", "8",
           "16-byte loads that a thread issues before it uses one, from 1 to 16">,
    Option<"matmulColumns", "matmul-columns", "int64_t", "0",
           "Columns of a product of several rows that a block takes: 16, 32, 64 or 128, or 0 to choose">,
    Option<"matmulSplits", "matmul-splits", "int64_t", "0",
           "Blocks that share the terms of those columns: up to 16, or 0 to choose">,
    Option<"attentionSplitKeys", "attention-split-keys", "int64_t", "128",
           "The fewest keys that get a block of their own in a decode step">,
    Option<"attentionWgmma", "attention-wgmma", "bool", "false",
           "Run prompts with wgmma and TMA where they apply; needs sm_90a">,
    Option<"overlap", "overlap", "bool", "true",
           "From sm_90 on, let each kernel start while those before it still run">,
  ];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::gpu::GPUDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::math::MathDialect", "::mlir::NVVM::NVVMDialect",
    "::mlir::scf::SCFDialect", "::mlir::xopt::plan::PlanDialect"];
}

def LowerToNVVM : Xopt_Pass<"xopt-lower-to-nvvm"> {
  let summary = "Lowers the kernels to the `llvm` and `nvvm` dialects";
  let description = [{
    ```mlir
    %t = gpu.thread_id x
    %e = math.exp %x : f32
    // becomes
    %t = nvvm.read.ptx.sreg.tid.x : i32
    %e = llvm.call @__nv_expf(%x) : (f32) -> f32
    ```
  }];
  let dependentDialects = [
    "::mlir::cf::ControlFlowDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::NVVM::NVVMDialect"];
}

#endif // XOPT_PASSES_TD
