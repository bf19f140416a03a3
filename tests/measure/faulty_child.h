// These tests start real children: this program again, with a builder that knows schedules such as
// "default", "skips a term" and "hangs". faulty_child.cc lists them.
#pragma once

#include <string>
#include <vector>

#include "measure/harness/kernel_cache.h"
#include "proto/whet.pb.h"

namespace whet {

inline constexpr char kLayer[] = R"(
  input X: f32[M, 67]
  const W: f32[19, 67]
  output Y[m, n]: f32[M, 19] = sum(k < 67, X[m, k] * W[n, k]))";

// If this is set in the environment, nothing can be built.
inline constexpr char kBrokenCompilerVariable[] = "WHET_TEST_BROKEN_COMPILER";

absl::StatusOr<BuiltKernel> BuildWithFaults(const Program& workload, const Space& space,
                                            const Target& target, std::string_view schedule,
                                            const RowStrides& row_strides);

// For kLayer, against its default.
v1::Lease LeaseOf(const std::vector<std::string>& candidates, int threads = 1);

// The incumbent's, then the candidates'.
std::vector<v1::Measurement::Outcome> Outcomes(const v1::Results& results);

// In a folder that is removed when the program ends. Only the second makes the file.
std::string NewScratchPath();
std::string NewScratchFile();

}  // namespace whet
