// What TuneModel runs for a file that no daemon serves: a daemon and a worker in this process,
// joined by a socket in a folder that only this user can enter. They need no credentials.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "client/driver/observer.h"
#include "compiler/schedule/target.h"
#include "tuner/service/daemon.h"

namespace whet {

// Fails, saying what to do instead, unless code for `target` can be timed here.
absl::Status CheckMeasurableHere(const Target& target, const Observer& observer);

class LocalTuner {
 public:
  // Fails with AlreadyExists while the database has another writer. `on_failure` is called, on
  // another thread, if the worker gives up. `libraries` are the backends that jobs may need.
  static absl::StatusOr<std::unique_ptr<LocalTuner>> Start(const std::string& database,
                                                           std::function<void()> on_failure,
                                                           std::vector<std::string> libraries);
  LocalTuner(const LocalTuner&) = delete;
  LocalTuner& operator=(const LocalTuner&) = delete;
  ~LocalTuner();

  const std::string& address() const { return daemon_->address(); }
  Daemon& daemon() { return *daemon_; }

  // Returns why the worker gave up, if it did. The daemon goes on serving.
  absl::Status StopWorker();

 private:
  explicit LocalTuner(std::string folder) : folder_(std::move(folder)) {}

  std::string folder_;
  std::unique_ptr<Daemon> daemon_;
  absl::Status worker_status_;
  std::jthread worker_;
};

}  // namespace whet
