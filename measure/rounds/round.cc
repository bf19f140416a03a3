#include "measure/rounds/round.h"

#include "absl/strings/ascii.h"

namespace whet {

bool Bench::OutOfTime(double share) const {
  return time_limit_ms > 0 &&
         MicrosecondsSince(start_ns) / 1e3 > share * static_cast<double>(time_limit_ms);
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
