#include "tuner/jobs/point_samples.h"

#include <algorithm>
#include <cmath>

#include "proto/median.h"

namespace whet {
namespace {

using Measurement = v1::Measurement;

constexpr size_t kLongestMessage = 2000;

}  // namespace

bool AreTimes(const google::protobuf::RepeatedField<double>& samples) {
  return !samples.empty() && std::ranges::all_of(samples, IsTime);
}

bool IsTimed(const Measurement& measurement) {
  return measurement.outcome() == Measurement::OK && AreTimes(measurement.samples_us());
}

bool IsFailure(const Measurement& measurement) {
  return measurement.outcome() != Measurement::OK &&
         measurement.outcome() != Measurement::SKIPPED &&
         Measurement::Outcome_IsValid(measurement.outcome());
}

std::optional<double> RatioToIncumbent(const Measurement& candidate, bool confirm) {
  if (!IsTimed(candidate) || !AreTimes(candidate.incumbent_samples_us()) ||
      candidate.samples_us_size() != candidate.incumbent_samples_us_size()) {
    return std::nullopt;
  }
  std::vector<double> ratios(candidate.samples_us_size());
  std::ranges::transform(candidate.samples_us(), candidate.incumbent_samples_us(), ratios.begin(),
                         std::divides());
  const double ratio = Median(ratios);
  if (!confirm) return ratio;
  for (double& each : ratios) each = std::abs(std::log(each / ratio));
  // For normal noise, the standard error of a median is 1.86 median deviations over root n.
  return ratio * std::exp(1.86 * Median(ratios) / std::sqrt(ratios.size()));
}

std::string Shortened(const std::string& message) {
  size_t length = std::min(message.size(), kLongestMessage);
  while (length > 0 && (message[length] & 0xC0) == 0x80) --length;
  return message.substr(0, length);
}

double MedianTime(const Measurement& measurement) {
  return Median({measurement.samples_us().begin(), measurement.samples_us().end()});
}

Measurement Tidied(Measurement measurement) {
  measurement.set_message(Shortened(measurement.message()));
  measurement.set_library_version(Shortened(measurement.library_version()));
  if (!std::isfinite(measurement.build_ms())) measurement.clear_build_ms();
  if (!AreTimes(measurement.samples_us())) measurement.clear_samples_us();
  if (!AreTimes(measurement.incumbent_samples_us())) measurement.clear_incumbent_samples_us();
  // A step may be too short for the clock.
  for (double& us : *measurement.mutable_step_us()) us = us > 1e-3 && us < 1e12 ? us : 1e-3;
  return measurement;
}

}  // namespace whet
