// What commands print. Results go to standard output, and everything else to standard error.
#pragma once

#include <cstdio>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "client/driver/text.h"  // IWYU pragma: export
#include "proto/status.h"

namespace whet {

using Json = nlohmann::ordered_json;

// A line on standard output.
template <typename... Parts>
void PrintLine(const Parts&... parts) {
  std::puts(Cat(parts...).c_str());
}

// Bytes that are not UTF-8, as a name in a model may have, are replaced.
void PrintJson(const Json& object);

// A line on standard error.
void Note(const std::string& line);

// Whether notes and progress are written for a host program, as one JSON object a line.
bool& WritesEvents();
void WriteEvent(const Json& event);

// The first row is the heading. `alignment` has an 'l' or an 'r' for each column.
void PrintTable(const std::vector<std::vector<std::string>>& rows, const std::string& alignment);

}  // namespace whet
