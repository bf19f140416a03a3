#include "compiler/codegen/object.h"

#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/CodeGen/MachineModuleInfo.h>
#include <llvm/CodeGen/Passes.h>
#include <llvm/CodeGen/TargetPassConfig.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/OptBisect.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>

#include <map>
#include <memory>
#include <mutex>

#include "absl/strings/str_join.h"
#include "proto/status.h"

namespace whet {
namespace {

void RegisterTargets() {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeX86AsmParser();  // For inline assembly.
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
  });
}

// The instructions come from the features alone, since virtual machines mask some that a CPU has.
std::unique_ptr<llvm::TargetMachine> MakeMachine(const Target& target) {
  RegisterTargets();
  const bool x86 = target.architecture == Architecture::kX86;
  std::vector<std::string> features;
  for (const std::string& feature : target.features) features.push_back("+" + feature);
  if (target.Has("avx512f")) features.emplace_back("+evex512");
  std::string error;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(target.triple(), error);
  WHET_CHECK(backend != nullptr, error);
  return std::unique_ptr<llvm::TargetMachine>(backend->createTargetMachine(
      target.triple(), x86 ? "x86-64" : "generic", absl::StrJoin(features, ","), {},
      llvm::Reloc::PIC_, llvm::CodeModel::Small, llvm::CodeGenOptLevel::Default));
}

// Turns off passes that take more time than they are worth. Unlike LLVM's own options, which are
// global, this affects one compilation alone.
class PassFilter final : public llvm::OptPassGate {
 public:
  explicit PassFilter(const llvm::Module& module) {
    for (const llvm::Function& function : module) instructions_ += function.getInstructionCount();
  }

  bool isEnabled() const override { return true; }

  bool shouldRunPass(llvm::StringRef pass, llvm::StringRef /*unit*/) override {
    // It gains a few percent at most, and in a large kernel can take half of the time.
    constexpr unsigned kMostInstructionsToReduce = 1500;
    if (pass == "Loop Strength Reduction") return instructions_ <= kMostInstructionsToReduce;
    return pass != "X86 Domain Reassignment Pass";
  }

 private:
  unsigned instructions_ = 0;
};

// Setting a machine up takes as long as compiling a small kernel, and one cannot be shared.
llvm::LLVMTargetMachine& MachineFor(const Target& target) {
  thread_local std::map<std::string, std::unique_ptr<llvm::TargetMachine>> machines;
  std::unique_ptr<llvm::TargetMachine>& machine =
      machines[Cat(target.triple(), " ", absl::StrJoin(target.features, " "))];
  if (!machine) machine = MakeMachine(target);
  return static_cast<llvm::LLVMTargetMachine&>(*machine);
}

}  // namespace

absl::StatusOr<std::string> EmitMachineCode(llvm::Module& module, const Target& target,
                                            llvm::CodeGenFileType format) {
  llvm::LLVMTargetMachine& machine = MachineFor(target);
  module.setTargetTriple(target.triple());
  module.setDataLayout(machine.createDataLayout());
  for (llvm::Function& function : module) {
    if (function.isDeclaration()) continue;
    function.setDoesNotThrow();
    if (target.architecture == Architecture::kX86) function.addFnAttr("tune-cpu", "generic");
  }
  std::string problems;
  llvm::raw_string_ostream problem_stream(problems);
  if (llvm::verifyModule(module, &problem_stream)) {
    return absl::InternalError(Cat("the generated code is not valid: ", problems));
  }

  llvm::SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  llvm::legacy::PassManager passes;
  passes.add(llvm::createTargetTransformInfoWrapperPass(machine.getTargetIRAnalysis()));
  llvm::TargetPassConfig* config = machine.createPassConfig(passes);
  auto* info = new llvm::MachineModuleInfoWrapperPass(&machine);  // `passes` owns both.
  config->setDisableVerify(true);
  // Tiles are emitted in an order that fits the registers. Reordering them spills, and takes time.
  config->disablePass(&llvm::MachineSchedulerID);
  config->disablePass(&llvm::MachineCombinerID);
  passes.add(config);
  passes.add(info);
  const bool failed = config->addISelPasses();
  config->addMachinePasses();
  config->setInitialized();
  if (failed ||
      machine.addAsmPrinter(passes, stream, nullptr, format, info->getMMI().getContext())) {
    return absl::InternalError(Cat("LLVM cannot emit code for ", target.triple()));
  }
  PassFilter filter(module);
  llvm::OptPassGate& usual = module.getContext().getOptPassGate();
  module.getContext().setOptPassGate(filter);
  passes.run(module);
  module.getContext().setOptPassGate(usual);
  return std::string(code.str());
}

}  // namespace whet
