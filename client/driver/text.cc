#include "client/driver/text.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "proto/status.h"

namespace whet {

std::string FormatMicroseconds(double us) {
  if (us < 1) return absl::StrFormat("%.0f ns", us * 1e3);
  const char* unit = us < 1e3 ? "us" : us < 1e6 ? "ms" : "s";
  const double value = us < 1e3 ? us : us < 1e6 ? us / 1e3 : us / 1e6;
  return absl::StrFormat("%.*f %s", value < 10 ? 2 : value < 100 ? 1 : 0, value, unit);
}

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1'000'000) return Cat((bytes + 999) / 1000, " kB");
  return absl::StrFormat("%.1f MB", static_cast<double>(bytes) / 1e6);
}

std::string Counted(int64_t count, const std::string& noun) {
  return Cat(count, " ", noun, count == 1 ? "" : "s");
}

std::string Printable(std::string text) {
  std::ranges::replace_if(text, [](char c) { return !absl::ascii_isprint(c); }, '?');
  return text;
}

std::string ShellQuote(const std::string& word) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("_-+=.,/:@%").find(c) != std::string::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  return Cat("'", absl::StrReplaceAll(word, {{"'", "'\\''"}}), "'");
}

}  // namespace whet
