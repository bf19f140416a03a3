// Numbers in the text form, exact to the bit in both directions.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "compiler/ir/type.h"

namespace whet {

// The shortest text that ParseReal turns into `value`, which a float `type` holds exactly. A NaN
// other than the usual quiet one is `nan(N)`, where N is its significand as an f64.
std::string FormatReal(double value, Type type);

// The nearest value of a float type. Empty if a finite number is outside the type's range.
std::optional<double> ParseReal(std::string_view text, Type type);

// Whether `text` is digits after an optional minus.
bool IsWholeNumber(std::string_view text);

// Empty unless `text` is a whole number that fits.
std::optional<int64_t> ParseWholeNumber(std::string_view text);

// An element of an integer type. Parsing gives nothing unless the number is in the type's range.
std::string FormatInteger(int64_t value, Type type);
std::optional<int64_t> ParseInteger(std::string_view text, Type type);

}  // namespace whet
