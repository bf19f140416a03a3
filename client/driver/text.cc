#include "client/driver/text.h"

#include <algorithm>
#include <bit>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "proto/status.h"

namespace whet {
namespace {

// The number of bytes in the UTF-8 character that starts `text`. It is 0 if there is none, or if it
// is one that moves the cursor or turns the direction of writing.
size_t VisibleCharacterBytes(std::string_view text) {
  const size_t length = std::countl_one(static_cast<uint8_t>(text[0]));
  if (length == 0) return absl::ascii_isprint(text[0]) ? 1 : 0;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  uint32_t code = text[0] & (0x7f >> length);
  for (const char c : text.substr(1, length - 1)) {
    if ((c & 0xc0) != 0x80) return 0;
    code = code << 6 | (c & 0x3f);
  }
  const auto within = [&](uint32_t first, uint32_t last) { return code >= first && code <= last; };
  const uint32_t lowest = length == 2 ? 0xa0 : length == 3 ? 0x800 : 0x10000;
  const bool valid = within(lowest, 0x10ffff) && !within(0xd800, 0xdfff);
  return valid && !within(0x2028, 0x202e) && !within(0x2066, 0x2069) ? length : 0;
}

}  // namespace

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

std::string Legible(std::string_view text, size_t most) {
  std::string legible;
  for (size_t at = 0; at < text.size();) {
    if (at >= most) return legible + "...";
    const size_t bytes = VisibleCharacterBytes(text.substr(at));
    if (bytes > 0) {
      legible += text.substr(at, bytes);
    } else {
      legible +=
          text[at] == '\n' ? "\\n" : absl::StrFormat("\\x%02x", static_cast<uint8_t>(text[at]));
    }
    at += std::max<size_t>(bytes, 1);
  }
  return legible;
}

std::string ShellQuote(const std::string& word) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("_-+=.,/:@%").find(c) != std::string::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  return Cat("'", absl::StrReplaceAll(word, {{"'", "'\\''"}}), "'");
}

}  // namespace whet
