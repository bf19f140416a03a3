// What commands print. Results go to standard output, and everything else to standard error.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace whet {

using Json = nlohmann::ordered_json;

// Bytes that are not UTF-8, as a name in a model may have, are replaced.
void PrintJson(const Json& object);

// A line on standard error.
void Note(const std::string& line);

// The first row is the heading. `alignment` has an 'l' or an 'r' for each column.
void PrintTable(const std::vector<std::vector<std::string>>& rows, const std::string& alignment);

// "812 us", "3.41 ms", "1.20 s".
std::string FormatMicroseconds(double us);

// "1 trial", "2 trials".
std::string Counted(int64_t count, const std::string& noun);

// `text` with '?' for each byte that is not printable ASCII.
std::string Printable(std::string text);

// `word` as a POSIX shell would need it.
std::string ShellQuote(const std::string& word);

}  // namespace whet
