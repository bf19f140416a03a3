// Turns ELF objects into libraries, with no tool or system library at hand.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace whet {

// Gives each global symbol of `object`, defined or not, the name that `rename` returns for it.
absl::StatusOr<std::string> RenameSymbols(
    std::string_view object, const std::function<std::string(const std::string&)>& rename);

// Both take paths, and give the same bytes for objects of the same contents and file names. LLVM
// cannot write to an `output` that has a % in it.
//
// A shared library takes what its objects do not define from glibc, at whatever version the loading
// machine has. It names libm, and also libpthread and libdl, which were separate from libc until
// glibc 2.34. Stand-ins for all four are left beside `output`.
absl::Status LinkSharedLibrary(const std::vector<std::string>& objects, const std::string& output);
absl::Status WriteStaticLibrary(const std::vector<std::string>& objects, const std::string& output);

}  // namespace whet
