// Pieces of text for messages, tables and reports.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace whet {

// "812 us", "3.41 ms", "1.20 s".
std::string FormatMicroseconds(double us);

// "12 kB", "46.7 MB".
std::string FormatBytes(int64_t bytes);

// "1 trial", "2 trials".
std::string Counted(int64_t count, const std::string& noun);

// `text` with '?' for each byte that is not printable ASCII.
std::string Printable(std::string text);

// A name or a text from a file, for a terminal: UTF-8 on one line, with an escape for each byte
// that is not part of a visible character. After `most` bytes of `text` it ends with "...".
std::string Legible(std::string_view text, size_t most = 200);

// `word` as a POSIX shell would need it.
std::string ShellQuote(const std::string& word);

}  // namespace whet
