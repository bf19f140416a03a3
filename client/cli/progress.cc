#include "client/cli/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "database/database.h"
#include "proto/credentials.h"
#include "proto/status.h"
#include "tuner/jobs/job.h"

namespace whet {
namespace {

constexpr char kClearLine[] = "\r\033[K";
constexpr int kBarWidth = 16;
constexpr absl::Duration kLogInterval = absl::Seconds(10);

std::string ClockText(int64_t ms) {
  const int64_t seconds = (ms + 500) / 1000;
  if (seconds < 3600) return absl::StrFormat("%d:%02d", seconds / 60, seconds % 60);
  return absl::StrFormat("%d:%02d:%02d", seconds / 3600, seconds / 60 % 60, seconds % 60);
}

std::string Findings(const v1::Job& job) {
  std::string text = Counted(job.trials(), "trial");
  if (job.failed_trials() > 0) text += Cat(" (", job.failed_trials(), " failed)");
  if (job.points_with_record() < job.points()) {
    return Cat(text, ", ", job.points_with_record(), " of ", job.points(), " measured");
  }
  if (job.best_us() <= 0) return text;
  return Cat(text, ", ", FormatMicroseconds(job.default_us()), " -> ",
             FormatMicroseconds(job.best_us()),
             absl::StrFormat(" (%.2fx)", job.default_us() / job.best_us()));
}

bool CanRedraw() { return isatty(STDERR_FILENO) != 0 && Environment("TERM") != "dumb"; }

size_t TerminalWidth() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

class ProgressDisplay {
 public:
  ~ProgressDisplay() { Erase(); }

  // Prints a line that stays.
  void Say(const std::string& line) {
    Erase();
    Note(line);
  }

  void Show(const v1::Job& job) {
    if (HasEnded(job)) return Erase();
    // A message must last two updates, as a wait for a worker that is just starting does not.
    const bool lasting = std::exchange(last_message_, job.message()) == job.message();
    if (lasting && std::exchange(message_said_, job.message()) != job.message() &&
        !job.message().empty()) {
      Say(Cat("job ", job.id(), ": ", Printable(job.message())));
    }
    if (WritesEvents()) {
      WriteEvent({{"progress", ProgressLine(job)}, {"done", std::min(1.0, BudgetShare(job))}});
    } else if (CanRedraw()) {
      std::string bar(static_cast<size_t>(std::min(1.0, BudgetShare(job)) * kBarWidth), '=');
      bar.resize(kBarWidth, ' ');
      const std::string line =
          Cat("[", bar, "] ", ProgressLine(job)).substr(0, TerminalWidth() - 1);
      std::fputs(Cat(kClearLine, line).c_str(), stderr);
      drawn_ = true;
    } else if (job.state() == v1::Job::RUNNING && absl::Now() - last_line_ >= kLogInterval) {
      last_line_ = absl::Now();
      Say(Cat("job ", job.id(), ": ", ProgressLine(job)));
    }
  }

 private:
  void Erase() {
    if (std::exchange(drawn_, false)) std::fputs(kClearLine, stderr);
  }

  bool drawn_ = false;
  absl::Time last_line_ = absl::InfinitePast();
  std::string last_message_;
  std::string message_said_;
};

}  // namespace

std::string StateName(const v1::Job& job) {
  return absl::AsciiStrToLower(v1::Job::State_Name(job.state()));
}

std::string ProgressLine(const v1::Job& job) {
  const double done = std::min(1.0, BudgetShare(job));
  if (job.state() != v1::Job::RUNNING || done == 0) return Findings(job);
  const double left_ms = static_cast<double>(job.elapsed_ms()) * (1 - done) / done;
  return Cat(Findings(job), ", ", ClockText(static_cast<int64_t>(left_ms)), " left");
}

std::string OutcomeLine(const v1::Job& job) {
  return Cat("job ", job.id(), " ", StateName(job), " after ", ClockText(job.elapsed_ms()), ": ",
             Findings(job), job.message().empty() ? "" : "; ", Printable(job.message()));
}

Json JobJson(const v1::Job& job) {
  Json json = {{"job", job.id()},
               {"name", job.name()},
               {"target", job.target()},
               {"state", StateName(job)},
               {"priority", job.priority()},
               {"trials", job.trials()},
               {"failed_trials", job.failed_trials()},
               {"seconds", static_cast<double>(job.elapsed_ms()) / 1e3}};
  if (!job.phase().empty()) json["phase"] = job.phase();
  if (job.merged() > 0) json["submissions"] = job.merged() + 1;
  if (!job.without().empty()) json["without"] = job.without();
  if (!job.message().empty()) json["message"] = job.message();
  if (job.points() > 0 && job.points_with_record() == job.points()) {
    json["default_us"] = job.default_us();
    json["best_us"] = job.best_us();
  }
  return json;
}

Observer PrintingObserver() {
  const auto display = std::make_shared<ProgressDisplay>();
  return {.on_note = [display](const std::string& note) { display->Say(Cat("whet: ", note)); },
          .on_event = [display](const std::string& event) { display->Say(event); },
          .on_progress = [display](const v1::Job& job) { display->Show(job); },
          .on_phase =
              [](const std::string& phase) {
                if (WritesEvents()) WriteEvent({{"progress", phase}, {"done", -1}});
              }};
}

}  // namespace whet
