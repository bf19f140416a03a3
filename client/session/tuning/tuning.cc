#include "client/session/tuning/tuning.h"

#include <cmath>

#include "client/session/tuning/command.h"
#include "client/session/tuning/misses.h"

namespace whet::session {

void Tuning::Check(const Options& options) {
  if (!options.tune_misses || !Store::Choose(options).server.empty()) return;
  throw Error(Error::Kind::kBadInput,
              "tune_misses needs a daemon to leave jobs with: give server, or set WHET_SERVER");
}

Tuning::~Tuning() { StopTuningMisses(engine_); }

void Tuning::Record(std::span<const whet_tensor> inputs, std::chrono::nanoseconds time) noexcept {
  try {
    seen_.Add(inputs, time);
    if (!engine_.options().tune_misses) return;
    const int generation = ProcessGeneration();
    if (started_in_ != generation && started_in_.exchange(generation) != generation) {
      StartTuningMisses(engine_, seen_);
    }
  } catch (const std::exception&) {
    started_in_ = 0;  // There was no memory or no thread, so the next run tries again.
  }
}

std::string Tuning::Tune(std::chrono::duration<double> time, const Observer& observer) {
  if (!(time >= std::chrono::milliseconds(1) && time <= std::chrono::days(365))) {
    throw Error(Error::Kind::kBadInput, "the time to tune must be from a millisecond to a year");
  }
  engine_.store().PrepareForWriting();
  const std::string limit = "--time=" + std::to_string(std::llround(time.count() * 1e3)) + "ms";
  std::string report = RunTune(engine_, seen_.List(), limit, observer);
  // An interruption that has ended the search does not also end the compiling of what it found.
  Observer compiling = observer;
  if (observer.interrupted()) compiling.interrupted = [] { return false; };
  engine_.Refresh(compiling);
  return report;
}

std::string Tuning::Status() const { return StatusOfMisses(engine_); }

}  // namespace whet::session
