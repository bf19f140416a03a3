#include "measure/rounds/round.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "absl/strings/ascii.h"
#include "compiler/runtime/cpu.h"

namespace whet {

bool Bench::OutOfTime(double share) const {
  return time_limit_ms > 0 &&
         MicrosecondsSince(start_ns) / 1e3 > share * static_cast<double>(time_limit_ms);
}

void Bench::BuildEach(size_t count, absl::FunctionRef<void(size_t)> build) const {
  std::atomic<size_t> next = 0;
  const auto build_some = [&] {
    for (size_t i = next++; i < count; i = next++) build(i);
  };
  const size_t threads =
      progress.build_one_at_a_time ? 1 : std::min<size_t>(WhetUsableCpus(), count);
  std::vector<std::jthread> helpers;
  while (helpers.size() + 1 < threads) helpers.emplace_back(build_some);
  build_some();
}

std::string MessageOf(const absl::Status& status) {
  constexpr size_t kLongestMessage = 1000;
  std::string message(status.message().substr(0, kLongestMessage));
  for (char& c : message) c = absl::ascii_isprint(c) ? c : '?';
  return message;
}

void SetFailure(v1::Measurement& result, v1::Measurement::Outcome outcome,
                const absl::Status& why) {
  result.set_outcome(outcome);
  result.set_message(MessageOf(why));
  result.clear_samples_us();
  result.clear_incumbent_samples_us();
}

std::vector<double> RatiosOf(const v1::Measurement& candidate) {
  std::vector<double> ratios(candidate.incumbent_samples_us_size());
  for (int i = 0; i < std::ssize(ratios); ++i) {
    ratios[i] = candidate.samples_us(i) / candidate.incumbent_samples_us(i);
  }
  return ratios;
}

}  // namespace whet
