// Definitions for what the archives of LLD and LLVM refer to, and Whet leaves out.

#include <llvm/Passes/PassPlugin.h>
#include <sys/random.h>

#include <cstdint>
#include <cstdlib>

// NOLINTBEGIN(readability-identifier-naming)

// LLD registers every target that LLVM was built with, for bitcode, which Whet never gives it.
#define WHET_LEAVE_OUT(target)                            \
  extern "C" void LLVMInitialize##target##TargetInfo() {} \
  extern "C" void LLVMInitialize##target##Target() {}     \
  extern "C" void LLVMInitialize##target##TargetMC() {}   \
  extern "C" void LLVMInitialize##target##AsmPrinter() {} \
  extern "C" void LLVMInitialize##target##AsmParser() {}
#include "left_out_targets.inc"

llvm::PassPluginLibraryInfo getPollyPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "Polly", "", [](llvm::PassBuilder&) {}};
}

// LLVM names its temporary files with this, which glibc has only from 2.36. The symbol is hidden,
// so that no shared library takes it for glibc's.
asm(".hidden arc4random");
extern "C" uint32_t arc4random() noexcept {
  uint32_t value = 0;
  if (getrandom(&value, sizeof value, 0) != sizeof value) std::abort();
  return value;
}

// NOLINTEND(readability-identifier-naming)
