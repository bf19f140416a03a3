#include "client/cli/output.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"

namespace whet {

void PrintJson(const Json& object) {
  PrintLine(object.dump(2, ' ', false, Json::error_handler_t::replace));
}

bool& WritesEvents() {
  static bool writes_events = false;
  return writes_events;
}

void WriteEvent(const Json& event) {
  std::fprintf(stderr, "%s\n", event.dump(-1, ' ', false, Json::error_handler_t::replace).c_str());
}

void Note(const std::string& line) {
  if (WritesEvents()) return WriteEvent({{"note", std::string(absl::StripPrefix(line, "whet: "))}});
  std::fprintf(stderr, "%s\n", line.c_str());
}

void PrintTable(const std::vector<std::vector<std::string>>& rows, const std::string& alignment) {
  std::vector<size_t> widths(alignment.size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      line += alignment[i] == 'r' ? Cat(padding, row[i], "  ") : Cat(row[i], padding, "  ");
    }
    absl::StripTrailingAsciiWhitespace(&line);
    PrintLine(line);
  }
}

}  // namespace whet
