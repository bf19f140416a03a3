// The log of a daemon or a worker, on standard error: text on a terminal, and otherwise one JSON
// object a line, with "time", "level", "message" and the fields.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace whet {

struct LogField {
  std::string name;
  std::variant<std::string, int64_t, double> value;
};

// Nothing is logged until this is called, so a daemon or a worker inside `tune` stays silent.
void StartLog();

// Safe from any thread. Text need not be trusted: it is escaped, and truncated if it is long.
void LogInfo(const std::string& message, const std::vector<LogField>& fields = {});
void LogWarning(const std::string& message, const std::vector<LogField>& fields = {});

}  // namespace whet
