#include "client/session/tuning/misses.h"

#include <pthread.h>

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <thread>
#include <utility>

#include "client/session/tuning/command.h"

namespace whet::session {
namespace {

using Seconds = std::chrono::duration<double>;
using SteadyClock = std::chrono::steady_clock;

constexpr Seconds kFirstPause(1);
constexpr Seconds kLongestPause(600);
constexpr double kPauseGrowth = 1.4;
// Old runs count half as much after this long.
constexpr Seconds kHalfLife(6 * 3600);
// The daemon does not repeat a job any sooner.
constexpr auto kRetryAfter = std::chrono::hours(1);
constexpr double kShareWorthAsking = 0.25;

class MissTuner {
 public:
  MissTuner(Engine& engine, SeenSizes& seen) : engine_(engine), seen_(seen) {
    observer_.interrupted = [this] { return stopping_.load(); };
    observer_.on_note = [this](const std::string& note) { Report(note); };
    observer_.in_background = true;
    // The host's signals are for its own threads.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const std::unique_ptr<sigset_t, void (*)(sigset_t*)> restore(
        &before, [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); });
    thread_ = std::thread([this] { Work(); });
  }
  MissTuner(const MissTuner&) = delete;
  MissTuner& operator=(const MissTuner&) = delete;
  ~MissTuner() { Join(); }

  void RequestStop() {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    wake_.notify_all();
  }

  void Join() {
    RequestStop();
    std::call_once(joined_, [this] { thread_.join(); });
  }

  std::string status() const {
    const std::lock_guard lock(mutex_);
    return status_;
  }

 private:
  void Work() {
    // Processes that start together must not ask together.
    std::minstd_rand random(SteadyClock::now().time_since_epoch().count());
    std::uniform_real_distribution<> jitter(0.75, 1.25);
    for (Seconds pause = kFirstPause; Sleep(pause * jitter(random));
         pause = std::min(pause * kPauseGrowth, kLongestPause)) {
      try {
        seen_.Fade(std::exp2(-pause / kHalfLife));
        Look();
      } catch (const std::exception& error) {
        Report(error.what());
      }
    }
  }

  // Returns false once it is to stop.
  bool Sleep(Seconds time) {
    std::unique_lock lock(mutex_);
    return !wake_.wait_for(lock, time, [this] { return stopping_.load(); });
  }

  void Look() {
    if (job_) {
      // If the daemon has lost the job or does not answer, a later look submits it again.
      const ChildResult job = Ask({"job", "watch", std::to_string(*job_), "--internal-once"});
      job_.reset();
      job.Check();
      if (!Follow(Json::parse(job.output))) return;
    } else if (std::vector<SeenSize> sizes = seen_.List();
               ShareMoved(settled_, sizes) > kShareWorthAsking || SteadyClock::now() > retry_at_) {
      if (!Submit(std::move(sizes))) return;
    }
    // Other processes' jobs count too.
    if (engine_.Refresh(observer_)) Report("switched to the daemon's latest records");
  }

  // Returns whether there is no job to wait for. The sizes are not settled by a job that is still
  // to end, since it may be one for another process's sizes.
  bool Submit(std::vector<SeenSize> sizes) {
    // Unlike a submission, this fails without a copy and an import of the model.
    Ask({"status"}).Check();
    const Json job = Json::parse(RunTune(engine_, sizes, "--internal-misses", observer_));
    if (job.empty()) {
      Report("the daemon has records for these sizes");
    } else if (!Follow(job)) {
      settled_.clear();
      return false;
    }
    settled_ = std::move(sizes);
    retry_at_ = job.empty() ? SteadyClock::time_point::max() : SteadyClock::now() + kRetryAfter;
    return true;
  }

  ChildResult Ask(std::vector<std::string> arguments) const {
    arguments.emplace_back("--json");
    for (std::string& flag : engine_.store().Flags()) arguments.push_back(std::move(flag));
    return RunChild({engine_.options().program, arguments}, observer_);
  }

  // Returns whether the job has ended.
  bool Follow(const Json& job) {
    const int64_t id = job.at("job");
    const std::string message = job.value("message", "");
    const std::string state = job.at("state");
    Report("job " + std::to_string(id) + ": " + state + (message.empty() ? "" : "; " + message));
    if (state == "queued" || state == "running") job_ = id;
    return !job_;
  }

  void Report(const std::string& status) {
    const std::lock_guard lock(mutex_);
    status_ = status;
  }

  Engine& engine_;
  SeenSizes& seen_;
  Observer observer_;

  // Only the thread uses these.
  std::optional<int64_t> job_;     // The one that it waits for.
  std::vector<SeenSize> settled_;  // The sizes for which the daemon last had nothing more to do.
  SteadyClock::time_point retry_at_ = SteadyClock::time_point::max();

  mutable std::mutex mutex_;
  std::condition_variable wake_;
  std::atomic<bool> stopping_ = false;
  std::string status_;
  std::once_flag joined_;
  std::thread thread_;
};

// It is never destroyed, since sessions may outlive static objects. The child of a fork abandons
// its parent's, whose threads and locks it cannot use.
struct MissTuners {
  std::mutex mutex;
  std::map<const Engine*, std::shared_ptr<MissTuner>> by_engine;
  bool exiting = false;
};

MissTuners* miss_tuners = new MissTuners;
std::atomic<int> process_generation = 1;
[[maybe_unused]] const int kMissForkHandler = pthread_atfork(nullptr, nullptr, [] {
  miss_tuners = new MissTuners;
  ++process_generation;
});

// A thread that went on would use static objects while they are destroyed.
void StopAllAtExit() {
  std::unique_lock lock(miss_tuners->mutex);
  miss_tuners->exiting = true;
  const auto all = miss_tuners->by_engine;
  lock.unlock();
  for (const auto& [engine, tuner] : all) tuner->RequestStop();
  for (const auto& [engine, tuner] : all) tuner->Join();
}

}  // namespace

int ProcessGeneration() { return process_generation.load(std::memory_order_relaxed); }

void StartTuningMisses(Engine& engine, SeenSizes& seen) {
  // Registered this late, it runs before the destructors of the statics that a load has made.
  static std::atomic_flag registered;
  if (!registered.test_and_set()) std::atexit(StopAllAtExit);
  const std::lock_guard lock(miss_tuners->mutex);
  if (miss_tuners->exiting || miss_tuners->by_engine.contains(&engine)) return;
  miss_tuners->by_engine.emplace(&engine, std::make_shared<MissTuner>(engine, seen));
}

void StopTuningMisses(const Engine& engine) {
  std::unique_lock lock(miss_tuners->mutex);
  const auto node = miss_tuners->by_engine.extract(&engine);
  lock.unlock();
  if (node) node.mapped()->Join();
}

std::string StatusOfMisses(const Engine& engine) {
  const std::lock_guard lock(miss_tuners->mutex);
  const auto found = miss_tuners->by_engine.find(&engine);
  return found == miss_tuners->by_engine.end() ? "" : found->second->status();
}

}  // namespace whet::session
