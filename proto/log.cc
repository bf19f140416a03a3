#include "proto/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <unistd.h>

#include <atomic>
#include <nlohmann/json.hpp>

#include "proto/status.h"

namespace whet {
namespace {

constexpr size_t kLongestText = 2000;

std::atomic<bool> log_started = false;

bool LogsToTerminal() {
  static const bool terminal = isatty(STDERR_FILENO) != 0;
  return terminal;
}

spdlog::logger& Logger() {
  // Never destroyed: other threads may log while the process exits.
  static spdlog::logger* const logger = [] {
    auto* made =
        new spdlog::logger("whet", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    if (LogsToTerminal()) {
      made->set_pattern("%T %^%-7l%$ %v");
    } else {
      made->set_pattern(R"({"time":"%Y-%m-%dT%T.%eZ","level":"%l",%v})",
                        spdlog::pattern_time_type::utc);
    }
    return made;
  }();
  return *logger;
}

std::string JsonOf(const nlohmann::json& value) {
  const nlohmann::json shortened =
      value.is_string() ? nlohmann::json(value.get<std::string>().substr(0, kLongestText)) : value;
  return shortened.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

void Write(spdlog::level::level_enum level, const std::string& message,
           const std::vector<LogField>& fields) {
  if (!log_started) return;
  std::string line = JsonOf(message);
  line = LogsToTerminal() ? line.substr(1, line.size() - 2) : Cat("\"message\":", line);
  for (const auto& [name, value] : fields) {
    const std::string text = std::visit([](const auto& held) { return JsonOf(held); }, value);
    line += LogsToTerminal() ? Cat(" ", name, "=", text) : Cat(",", JsonOf(name), ":", text);
  }
  Logger().log(level, spdlog::string_view_t(line));
}

}  // namespace

void StartLog() { log_started = true; }

void LogInfo(const std::string& message, const std::vector<LogField>& fields) {
  Write(spdlog::level::info, message, fields);
}

void LogWarning(const std::string& message, const std::vector<LogField>& fields) {
  Write(spdlog::level::warn, message, fields);
}

}  // namespace whet
