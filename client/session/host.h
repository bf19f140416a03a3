// The facts about this machine and this installation that compiled code depends on.
#pragma once

#include <filesystem>
#include <string>

#include "client/session/cache/digest.h"

namespace whet::session {

// Differs between any two machines for which the target `host` does.
const std::string& CpuIdentity();

// The driver's name for the GPU that `backends` would use. Empty if there is none, or if they name
// no backend of a GPU, and then the driver is not loaded.
std::string GpuIdentity(const std::string& backends);

// As many physical cores as affinity and the cgroup's quota allow.
int UsableCores();

// The path of Options::program's default.
std::filesystem::path BundledProgram();

// The program's build id, or a digest of its file if it has none. Throws kFailed.
std::string ProgramIdentity(const std::filesystem::path& program, const Hasher& hasher);

}  // namespace whet::session
