// A workload for each kind of pattern, and which patterns match a text.
#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "compiler/backends/backends.h"
#include "compiler/ir/text/text.h"
#include "tests/status_matchers.h"

namespace whet {

inline constexpr const char* kConvolutionLayer = R"(
  input x: f32[13, 11, 19]
  input a: f32[7, 11, 21]
  const w: f32[21, 19, 3, 3]
  const b: f32[21]
  output y[i, j, c]: f32[7, 11, 21] = max(
      sum(r < 3, s < 3, k < 19, pad(x[2 * i + r - 1, j + s - 1, k], 0) * w[c, k, r, s]) + b[c] + a[i, j, c], 0)
)";

inline constexpr const char* kDenseLayer = R"(
  input x: f32[M, 67]
  input a: f32[M, 131]
  const w: f32[131, 67]
  const b: f32[131]
  output y[m, n]: f32[M, 131] = sum(k < 67, x[m, k] * w[n, k]) + b[n] + a[m, n]
)";

inline constexpr const char* kIntegerLayer = R"(
  input x: u8[M, 1301]
  const w: i8[37, 1301]
  output y[m, n]: i32[M, 37] = sum(k < 1301, i32(x[m, k]) * i32(w[n, k]))
)";

inline constexpr const char* kSoftmaxRows = R"(
  input x: f32[M, N]
  let top[m]: f32[M] = max(n < N, x[m, n])
  let power[m, n]: f32[M, N] = exp(x[m, n] - top[m])
  let norm[m]: f32[M] = 1 / sum(n < N, power[m, n])
  output y[m, n]: f32[M, N] = power[m, n] * norm[m]
)";

inline constexpr const char* kMaxPoolLayer = R"(
  input x: f32[31, 29, 23]
  output y[i, j, c]: f32[16, 15, 23] = max(r < 3, s < 3, pad(x[2 * i + r - 1, 2 * j + s - 1, c], -inf))
)";

inline std::string With(const std::string& text, const std::string& from, const std::string& to) {
  EXPECT_THAT(text, testing::HasSubstr(from));
  return absl::StrReplaceAll(text, {{from, to}});
}

inline std::vector<Schedule> AllSchedules(const Program& workload) {
  std::vector<Schedule> all;
  for (const std::string_view backend : LibraryBackends()) {
    for (const Schedule& schedule : LibrarySchedules(workload, backend)) all.push_back(schedule);
  }
  return all;
}

inline std::string Matches(const std::string& text) {
  std::vector<std::string> names;
  for (const Schedule& schedule : AllSchedules(ValueOf(ParseProgram(text)))) {
    names.push_back(schedule.ToString());
  }
  return absl::StrJoin(names, ", ");
}

}  // namespace whet
