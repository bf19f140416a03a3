// Files that are embedded in Whet when it is built, so that it needs no others to make a library.
#pragma once

#include <string_view>

#include "compiler/schedule/target.h"

namespace whet {

const char* WhetVersion();

// compiler/runtime and its folder `libraries`, each as one ELF object. Empty if this build lacks
// them for the architecture.
std::string_view RuntimeObject(Architecture architecture);
std::string_view LibrariesObject(Architecture architecture);
// And of its folders `cuda`, which needs `libraries`, and `opaque`.
std::string_view CudaObject(Architecture architecture);
std::string_view OpaqueObject(Architecture architecture);

// The text of compiler/runtime/interface.h.
std::string_view InterfaceSource();

}  // namespace whet
