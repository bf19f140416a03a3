// What a worker's measurement says. It may hold anything.
#pragma once

#include <optional>

#include "proto/whet.pb.h"

namespace whet {

bool AreTimes(const google::protobuf::RepeatedField<double>& samples);
bool IsTimed(const v1::Measurement& measurement);
bool IsFailure(const v1::Measurement& measurement);
// Requires IsTimed.
double MedianTime(const v1::Measurement& measurement);

// The candidate's time over the incumbent's, pair by pair, which cancels drift within the round. A
// confirming round adds the standard error, or noise alone would make one record after another.
std::optional<double> RatioToIncumbent(const v1::Measurement& candidate, bool confirm);

// Fit to be stored: its texts are short, and its numbers finite.
v1::Measurement Tidied(v1::Measurement measurement);

// Never inside a character, since a message must stay UTF-8.
std::string Shortened(const std::string& message);

}  // namespace whet
