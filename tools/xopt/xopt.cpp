// The pass driver. Without `--emit` it behaves like `mlir-opt`.

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "xopt/Dialect/Plan/PlanOps.h"
#include "xopt/Passes.h"
#include "xopt/Target/Emit.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/ToolOutputFile.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
using namespace mlir::xopt;
namespace cl = llvm::cl;

namespace {
#define GEN_PASS_REGISTRATION
#include "xopt/Passes.h.inc"

struct Flags {
  cl::OptionCategory category{"Code generation"};
  cl::opt<Format> format{
      "emit", cl::cat(category),
      cl::desc(
          "What to write after the passes, which default to --xopt-pipeline"),
      cl::values(clEnumValN(Format::Plan, "plan", "the launch plan, as JSON"),
                 clEnumValN(Format::LLVM, "llvm", "the kernels, as LLVM IR"),
                 clEnumValN(Format::PTX, "ptx", "the kernels, as PTX"),
                 clEnumValN(Format::Cubin, "cubin", "the kernels, assembled"),
                 clEnumValN(Format::Bundle, "bundle",
                            "a folder that the runtime loads"))};
  cl::opt<std::string> arch{"arch", cl::cat(category), cl::init("sm_90a"),
                            cl::desc("The GPU architecture (default: sm_90a)")};
  cl::opt<std::string> ptxas{"ptxas", cl::cat(category), cl::init("ptxas"),
                             cl::desc("The assembler (default: from PATH)")};
  cl::opt<bool> emulate{"emulate", cl::cat(category),
                        cl::desc("Make a bundle for the emulator")};
};

struct EmitPass : PassWrapper<EmitPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(EmitPass)

  explicit EmitPass(EmitOptions options) : options(std::move(options)) {}

  void runOnOperation() override {
    if (failed(emit(getOperation(), options)))
      return signalPassFailure();
    // Nobody reads the IR that would be printed next.
    getOperation().getBody()->clear();
  }

  EmitOptions options;
};

void addEmission(MlirOptMainConfig &config, const EmitOptions &options) {
  config.setPassPipelineSetupFn(
      [chosen = config, options](PassManager &passes) -> LogicalResult {
        if (failed(chosen.setupPassPipeline(passes)))
          return failure();
        if (passes.empty())
          buildPipeline(passes);
        passes.addPass(createLowerToNVVM());
        passes.addPass(std::make_unique<EmitPass>(options));
        return success();
      });
}

int fail(const Twine &message) {
  llvm::WithColor::error(llvm::errs(), "xopt") << message << "\n";
  return EXIT_FAILURE;
}
} // namespace

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  llvm::setBugReportMsg(
      "This is a bug in xopt. Please report it with the input.\n");
  DialectRegistry registry;
  registry.insert<XoptDialect, plan::PlanDialect, arith::ArithDialect,
                  cf::ControlFlowDialect, func::FuncDialect, gpu::GPUDialect,
                  LLVM::LLVMDialect, math::MathDialect, NVVM::NVVMDialect,
                  scf::SCFDialect, tensor::TensorDialect>();
  registerTranslations(registry);
  registerXoptPasses();
  registerPipeline();
  Flags flags;
  auto [inputPath, outputPath] =
      registerAndParseCLIOptions(argc, argv, "The xopt compiler", registry);

  std::string error;
  std::unique_ptr<llvm::MemoryBuffer> file = openInputFile(inputPath, &error);
  if (!file)
    return fail(error);
  StringRef text = file->getBuffer();
  text.consume_front("\xEF\xBB\xBF");
  auto input =
      llvm::MemoryBuffer::getMemBufferCopy(text, file->getBufferIdentifier());

  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  if (flags.format.getNumOccurrences() > 0) {
    addEmission(config, {flags.format, outputPath, flags.arch, flags.ptxas,
                         flags.emulate});
    return asMainReturnCode(
        MlirOptMain(llvm::nulls(), std::move(input), registry, config));
  }

  // The output is replaced only on success, since it may be the input.
  std::string printed;
  llvm::raw_string_ostream stream(printed);
  if (failed(MlirOptMain(stream, std::move(input), registry, config)))
    return EXIT_FAILURE;
  std::unique_ptr<llvm::ToolOutputFile> output =
      openOutputFile(outputPath, &error);
  if (!output)
    return fail(error);
  output->os() << printed;
  output->keep();
  return EXIT_SUCCESS;
}
