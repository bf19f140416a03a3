// Libraries that can compute a workload in place of generated code. Needs neither LLVM nor the
// libraries themselves.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/ir/index_bounds.h"
#include "compiler/ir/program.h"
#include "compiler/schedule/schedule.h"

namespace whet {

// "dnnl" and "blas". Those of a GPU are in schedule/device.h, and the functions below take them
// too.
std::span<const std::string_view> LibraryBackends();

// The ways in which `backend` can compute the whole of a canonical workload, the default first;
// none if no pattern matches. They have no stages. A pure function that takes microseconds.
std::vector<Schedule> LibrarySchedules(const Program& workload, std::string_view backend);

// Whether a float sum may be so long that a library's would drift. Generated code compensates.
bool HasSumTooLongForLibraries(const Program& program, const SymbolRanges& ranges);

// The weight layout of all of those: the library chooses its own when the model is created.
inline constexpr char kLibraryLayout[] = "library";

// Loads the backend's library on this machine, and gives its name and version, as in
// "oneDNN 2.6.3". If it is missing, the error is NotFound and says what to install.
absl::StatusOr<std::string> InstalledLibrary(std::string_view backend);

}  // namespace whet
