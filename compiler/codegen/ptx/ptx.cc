#include "compiler/codegen/ptx/ptx.h"

#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>

#include <memory>
#include <mutex>

#include "compiler/codegen/ptx/threads.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr char kPtxTriple[] = "nvptx64-nvidia-cuda";

// The driver compiles PTX for the device at hand, so it is written for the oldest that CUDA 13 has.
// LLVM's defaults are IEEE division and roots, and subnormal numbers kept.
std::unique_ptr<llvm::TargetMachine> MakePtxMachine() {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  std::string error;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(kPtxTriple, error);
  WHET_CHECK(backend != nullptr, error);
  return std::unique_ptr<llvm::TargetMachine>(
      backend->createTargetMachine(kPtxTriple, "sm_75", "+ptx70", {}, std::nullopt));
}

// Unlike the CPU's kernels these are emitted plainly, and are small enough for LLVM to optimise.
void OptimizeForDevice(llvm::Module& module, llvm::TargetMachine& machine) {
  llvm::PipelineTuningOptions tuning;
  tuning.LoopVectorization = tuning.LoopInterleaving = tuning.SLPVectorization = false;
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager calls;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine, tuning);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(calls);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, calls, modules);
  builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O2).run(module, modules);
}

absl::Status CheckPtxModule(const llvm::Module& module) {
  std::string problems;
  llvm::raw_string_ostream stream(problems);
  if (llvm::verifyModule(module, &stream)) {
    return absl::InternalError(Cat("the generated code is not valid: ", problems));
  }
  for (const llvm::Function& function : module) {
    if (function.isDeclaration() &&
        (!function.isIntrinsic() || function.getName().starts_with("llvm.x86"))) {
      return absl::InternalError(Cat("a GPU has no function ", function.getName().str()));
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::string PtxEntry(size_t kernel) { return Cat("whet_kernel_", kernel); }

absl::StatusOr<std::string> CompileToPtx(std::span<const DeviceKernel> kernels,
                                         const std::set<std::string>& symbols) {
  const std::unique_ptr<llvm::TargetMachine> machine = MakePtxMachine();
  llvm::LLVMContext context;
  llvm::Module module("whet", context);
  module.setTargetTriple(kPtxTriple);
  module.setDataLayout(machine->createDataLayout());
  for (size_t i = 0; i < kernels.size(); ++i) {
    EmitDeviceKernel(module, kernels[i], symbols, PtxEntry(i));
  }
  WHET_RETURN_IF_ERROR(CheckPtxModule(module));
  OptimizeForDevice(module, *machine);

  llvm::SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  {
    llvm::legacy::PassManager passes;
    if (machine->addPassesToEmitFile(passes, stream, nullptr,
                                     llvm::CodeGenFileType::AssemblyFile)) {
      return absl::InternalError("LLVM cannot emit PTX");
    }
    passes.run(module);
  }
  return std::string(text.str());
}

}  // namespace whet
