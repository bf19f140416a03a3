// Reads a worker's measurement, which is not trusted.
#pragma once

#include <optional>

#include "proto/whet.pb.h"

namespace whet {

// A round whose calibration took this many times as long as usual ran on a shared or slowed core.
inline constexpr double kDisturbedSlowdown = 1.1;

// Whether a number from a worker is a plausible time. NaN is not.
inline bool IsTime(double us) { return us > 1e-6 && us < 1e12; }
bool AreTimes(const google::protobuf::RepeatedField<double>& samples);
bool IsTimed(const v1::Measurement& measurement);
bool IsFailure(const v1::Measurement& measurement);
// Requires IsTimed.
double MedianTime(const v1::Measurement& measurement);

// The candidate's time over the incumbent's, pair by pair, which cancels drift within the round. A
// confirming round adds the standard error, or noise alone would make one record after another.
std::optional<double> RatioToIncumbent(const v1::Measurement& candidate, bool confirm);

// Returns a copy that is safe to store: its texts are short, and its numbers finite.
v1::Measurement Tidied(v1::Measurement measurement);

// Truncates a long message, but never inside a character, since it must stay UTF-8.
std::string Shortened(const std::string& message);

}  // namespace whet
