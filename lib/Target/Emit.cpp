#include "xopt/Target/Emit.h"

#include "Stages.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "xopt/Dialect/Plan/PlanOps.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/ScopedPrinter.h"

using namespace mlir;
using namespace mlir::xopt;
using llvm::Error;
using llvm::Expected;

void mlir::xopt::registerTranslations(DialectRegistry &registry) {
  registerBuiltinDialectTranslation(registry);
  registerGPUDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
}

static Error write(const Twine &path, Expected<std::string> contents) {
  if (!contents)
    return contents.takeError();
  return llvm::writeToOutput(path.str(), [&](raw_ostream &stream) {
    stream << *contents;
    return Error::success();
  });
}

/// Runs `tool input flags -o output`, and returns the output.
static Expected<std::string> runTool(StringRef tool, StringRef hint,
                                     Expected<std::string> input,
                                     ArrayRef<StringRef> flags) {
  if (!input)
    return input.takeError();
  llvm::ErrorOr<std::string> program = llvm::sys::findProgramByName(tool);
  if (!program || !llvm::sys::fs::can_execute(*program))
    return llvm::createStringError("cannot find '" + tool + "'; " + hint);

  std::array<SmallString<128>, 2> paths;
  std::array<llvm::FileRemover, 2> removers;
  for (auto [path, remover] : llvm::zip(paths, removers)) {
    if (std::error_code error =
            llvm::sys::fs::createTemporaryFile("xopt", "", path))
      return llvm::createFileError(path, error);
    remover.setFile(path);
  }
  if (Error error = write(paths[0], std::move(input)))
    return error;
  SmallVector<StringRef> command{*program, paths[0], "-o", paths[1]};
  llvm::append_range(command, flags);
  if (int status = llvm::sys::ExecuteAndWait(*program, command))
    return llvm::createStringError("'" + tool + "' failed with status " +
                                   Twine(status));
  auto output = llvm::MemoryBuffer::getFile(paths[1]);
  if (!output)
    return llvm::createFileError(paths[1], output.getError());
  return (*output)->getBuffer().str();
}

static Expected<std::string> assemble(Expected<std::string> ptx,
                                      const EmitOptions &options) {
  return runTool(options.ptxas,
                 "put the CUDA Toolkit on PATH, or name it with --ptxas",
                 std::move(ptx), {"--gpu-name", options.arch});
}

static Expected<std::string> linkForEmulator(llvm::Module &kernels) {
  return runTool("cc", "the emulator links kernels with it",
                 compileForEmulator(kernels),
                 {"-shared", "-Wl,--no-undefined", "-lm"});
}

static Error writeBundle(llvm::Module &kernels, const std::string &plan,
                         const EmitOptions &options) {
  const std::string &folder = options.output;
  if (folder == "-")
    return llvm::createStringError("a bundle is a folder; name it with -o");

  if (std::error_code error = llvm::sys::fs::create_directories(folder))
    return llvm::createFileError(folder, error);
  if (Error error =
          options.emulate
              ? write(folder + "/kernels.so", linkForEmulator(kernels))
              : write(folder + "/kernels.cubin",
                      assemble(compileForGpu(kernels, options.arch), options)))
    return error;
  return write(folder + "/plan.json", plan);
}

static Error writeKernels(llvm::Module &kernels, const std::string &plan,
                          const EmitOptions &options) {
  if (options.format == Format::Bundle)
    return writeBundle(kernels, plan, options);
  if (options.format == Format::LLVM)
    return write(options.output, llvm::to_string(kernels));
  Expected<std::string> ptx = compileForGpu(kernels, options.arch);
  return write(options.output, options.format == Format::PTX
                                   ? std::move(ptx)
                                   : assemble(std::move(ptx), options));
}

static LogicalResult report(ModuleOp module, Error error) {
  if (error)
    return emitError(module.getLoc(), llvm::toString(std::move(error)));
  return success();
}

LogicalResult mlir::xopt::emit(ModuleOp module, const EmitOptions &options) {
  FailureOr<llvm::json::Object> exported = exportPlan(module);
  if (failed(exported))
    return failure();
  (*exported)["arch"] = options.arch;
  (*exported)["emulated"] = options.emulate;
  std::string plan =
      llvm::formatv("{0}\n", llvm::json::Value(std::move(*exported)));
  if (options.format == Format::Plan)
    return report(module, write(options.output, plan));

  auto source = module.lookupSymbol<gpu::GPUModuleOp>(plan::kKernelModule);
  if (!source)
    return module.emitError("has no kernels; run xopt-generate-kernels first");
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> kernels =
      translateModuleToLLVMIR(source, context);
  if (!kernels)
    return failure();
  return report(module, writeKernels(*kernels, plan, options));
}
