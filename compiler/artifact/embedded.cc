#include "compiler/artifact/embedded.h"

#include <cstdint>

// Defines NAME as the file's bytes, and NAME##Size as their number.
// NOLINTBEGIN(bugprone-macro-parentheses): g++ warns of them in a declaration.
#define WHET_EMBED(name, path)                                                                  \
  extern "C" const char name;                                                                   \
  extern "C" const uint64_t name##Size;                                                         \
  asm(".pushsection .rodata\n.balign 16\n" #name ": .incbin \"" path "\"\n1: .balign 8\n" #name \
      "Size: .quad 1b - " #name "\n.popsection")
// NOLINTEND(bugprone-macro-parentheses)

// A compiler cache sees what is included but not what the assembler reads, and would otherwise keep
// an old runtime.
[[maybe_unused]] static constexpr std::string_view kEmbeddedDigests =
#include "embedded_digests.inc"
    ;

WHET_EMBED(kWhetX86Runtime, WHET_GENERATED "/model_runtime_x86_64.o");
WHET_EMBED(kWhetArmRuntime, WHET_GENERATED "/model_runtime_aarch64.o");
WHET_EMBED(kWhetX86Libraries, WHET_GENERATED "/model_libraries_x86_64.o");
WHET_EMBED(kWhetArmLibraries, WHET_GENERATED "/model_libraries_aarch64.o");
WHET_EMBED(kWhetX86Cuda, WHET_GENERATED "/model_cuda_x86_64.o");
WHET_EMBED(kWhetArmCuda, WHET_GENERATED "/model_cuda_aarch64.o");
WHET_EMBED(kWhetX86Opaque, WHET_GENERATED "/model_opaque_x86_64.o");
WHET_EMBED(kWhetArmOpaque, WHET_GENERATED "/model_opaque_aarch64.o");
WHET_EMBED(kWhetInterface, WHET_INTERFACE);

namespace whet {

const char* WhetVersion() { return WHET_VERSION; }

std::string_view RuntimeObject(Architecture architecture) {
  if (architecture == Architecture::kX86) return {&kWhetX86Runtime, kWhetX86RuntimeSize};
  return {&kWhetArmRuntime, kWhetArmRuntimeSize};
}

std::string_view LibrariesObject(Architecture architecture) {
  if (architecture == Architecture::kX86) return {&kWhetX86Libraries, kWhetX86LibrariesSize};
  return {&kWhetArmLibraries, kWhetArmLibrariesSize};
}

std::string_view CudaObject(Architecture architecture) {
  if (architecture == Architecture::kX86) return {&kWhetX86Cuda, kWhetX86CudaSize};
  return {&kWhetArmCuda, kWhetArmCudaSize};
}

std::string_view OpaqueObject(Architecture architecture) {
  if (architecture == Architecture::kX86) return {&kWhetX86Opaque, kWhetX86OpaqueSize};
  return {&kWhetArmOpaque, kWhetArmOpaqueSize};
}

std::string_view InterfaceSource() { return {&kWhetInterface, kWhetInterfaceSize}; }

}  // namespace whet
