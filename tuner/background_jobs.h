// Keeps a fleet from flooding the daemon with the jobs that its sessions submit by themselves.
//
// Each process submits the sizes that it has seen, and no two have seen quite the same. So while a
// model has a job, all get that one, and they submit again when it has ended. They would do so for
// ever if it had failed or left records missing, so a job is not repeated for a while.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "proto/whet.pb.h"
#include "tuner/job_queue.h"

namespace whet {

inline constexpr absl::Duration kBackgroundJobInterval = absl::Hours(1);

// Whether a session has submitted it with nobody waiting for it.
inline bool IsFromFleet(const v1::JobSpec& spec) { return spec.has_seen() && spec.priority() < 0; }

// A job that has not ended and tunes the same as one with `identity`, at whatever sizes, or null.
QueuedJob* FindJobOfModel(const JobQueue& queue, const std::string& identity, int priority);

class EndedBackgroundJobs {
 public:
  // Ignores a job that someone has waited for.
  void Add(const v1::Job& ended, absl::Time now);

  // The recent job that stands in for a new one: the model's last, if that was for the same sizes
  // or did not run to its end.
  std::optional<int64_t> Find(const std::string& identity, absl::Time now) const;

 private:
  struct Ended {
    int64_t id;
    std::string identity;
    bool done;
    absl::Time until;
  };
  std::map<std::string, Ended> by_model_;
};

}  // namespace whet
