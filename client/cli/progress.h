// A job as people and scripts see it.
#pragma once

#include <optional>
#include <string>

#include "absl/time/time.h"
#include "client/cli/output.h"
#include "proto/whet.pb.h"

namespace whet {

// "queued", "running", "done", "failed" or "cancelled".
std::string StateName(const v1::Job& job);

// "412 trials, 25.1 ms -> 21.0 ms (1.20x), 1:15 left".
std::string ProgressLine(const v1::Job& job);

// "job 3 done in 2:00: 1811 trials (2 failed), 25.1 ms -> 20.2 ms (1.24x)".
std::string OutcomeLine(const v1::Job& job);

Json JobJson(const v1::Job& job);

// On standard error: one line that is redrawn on a terminal, and a line now and then in a log.
class ProgressDisplay {
 public:
  ProgressDisplay();
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  ~ProgressDisplay();

  void Show(const v1::Job& job);
  // Prints a line that stays.
  void Say(const std::string& line) const;

 private:
  bool on_terminal_;
  std::optional<absl::Time> last_line_;
  std::string last_message_;
  std::string message_said_;
};

}  // namespace whet
