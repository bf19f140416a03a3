// Pieces of text for messages, tables and reports.
#pragma once

#include <cstdint>
#include <string>

namespace whet {

// "812 us", "3.41 ms", "1.20 s".
std::string FormatMicroseconds(double us);

// "12 kB", "46.7 MB".
std::string FormatBytes(int64_t bytes);

// "1 trial", "2 trials".
std::string Counted(int64_t count, const std::string& noun);

// `text` with '?' for each byte that is not printable ASCII.
std::string Printable(std::string text);

// `word` as a POSIX shell would need it.
std::string ShellQuote(const std::string& word);

}  // namespace whet
