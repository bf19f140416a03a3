// The measuring child, from both sides. It is this same program, started again, with a socket for
// leases and results and a page of shared Progress. It has no other descriptor, no token and no
// network.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "measure/rounds/lease_runner.h"
#include "measure/rounds/progress.h"
#include "proto/whet.pb.h"

namespace whet {

// The child's main function: measures leases until the worker goes away. Returns an exit status if
// it cannot begin.
int ServeAsChild(const Builder& builder);

// The worker's handle on a child. The child ends with it, and with the thread that started it.
class Child {
 public:
  struct Death {
    std::string description;    // The signal or exit status, and the end of its output.
    bool from_outside = false;  // By SIGKILL, which no schedule can have caused.
  };

  // `gpu` is the Target::gpu that it can measure on, or empty.
  static absl::StatusOr<std::unique_ptr<Child>> Start(const std::string& gpu);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  // Stays readable after the child's death.
  Progress& progress() const { return *progress_; }
  const std::string& gpu() const { return gpu_; }
  int64_t ResidentBytes() const;
  // As by SIGSTOP.
  bool IsStopped() const;
  void Confine(const std::vector<int>& cores) const;

  // A failure shows in Receive.
  void Send(const v1::Lease& lease) const;
  // Whether Receive would return at once, having waited up to `timeout` for that.
  bool Await(absl::Duration timeout) const;
  // Nothing if the child has died.
  std::optional<v1::Results> Receive() const;
  // Kills the child if it lives. Call it at most once.
  Death End();

 private:
  Child() = default;

  pid_t pid_ = -1;
  int socket_ = -1;
  int output_ = -1;  // An anonymous file that takes the child's standard output and error.
  Progress* progress_ = nullptr;
  std::string gpu_;
};

}  // namespace whet
