#include "compiler/ir/names.h"

#include <algorithm>

#include "absl/strings/str_format.h"

namespace whet {

bool IsPlainName(std::string_view name) {
  return !name.empty() && StartsName(name[0]) && std::ranges::all_of(name, ContinuesName) &&
         name != "inf" && name != "nan" && name != "true" && name != "false";
}

std::string SpellName(std::string_view name) {
  if (IsPlainName(name)) return std::string(name);
  std::string text = "\"";
  for (const char c : name) {
    if (c == '"' || c == '\\') text += '\\';
    if (absl::ascii_isprint(c)) {
      text += c;
    } else {
      absl::StrAppendFormat(&text, "\\x%02x", static_cast<unsigned char>(c));
    }
  }
  return text + '"';
}

}  // namespace whet
