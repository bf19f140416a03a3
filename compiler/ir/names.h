// How the names of tensors, symbols and variables are written in the text form and in messages.
#pragma once

#include <string>
#include <string_view>

#include "absl/strings/ascii.h"

namespace whet {

inline bool StartsName(char c) { return absl::ascii_isalpha(c) || c == '_'; }
inline bool ContinuesName(char c) { return absl::ascii_isalnum(c) || c == '_'; }

// Whether `name` can be written without quotes.
bool IsPlainName(std::string_view name);

// `name` as the text form writes it: quoted unless it is plain, and always in ASCII.
std::string SpellName(std::string_view name);

}  // namespace whet
