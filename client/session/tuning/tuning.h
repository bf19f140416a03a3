// Tunes a session for the sizes that it is run with: when asked, and with `tune_misses` also on its
// daemon, in the background.
#pragma once

#include <atomic>
#include <chrono>
#include <span>
#include <string>

#include "client/session/engine.h"
#include "client/session/tuning/seen_sizes.h"

namespace whet::session {

// Any number of threads may use one at once, also in the child of a fork.
class Tuning {
 public:
  // Throws kBadInput if `tune_misses` is set and there is no daemon.
  static void Check(const Options& options);

  // The engine must outlive it.
  explicit Tuning(Engine& engine) : engine_(engine) {}
  Tuning(const Tuning&) = delete;
  Tuning& operator=(const Tuning&) = delete;
  // Ends any work in the background, without waiting for the daemon.
  ~Tuning();

  // Notes a run that the engine's first library has taken. It never waits. With `tune_misses`, the
  // first call in each process starts a thread.
  void Record(std::span<const whet_tensor> inputs, std::chrono::nanoseconds time) noexcept;

  // As Session::Tune.
  std::string Tune(std::chrono::duration<double> time, const Observer& observer);

  // What was last done in the background, or why that failed. Empty until then.
  std::string Status() const;

 private:
  Engine& engine_;
  SeenSizes seen_;
  // The ProcessGeneration in which this has a thread, or 0.
  std::atomic<int> started_in_ = 0;
};

}  // namespace whet::session
