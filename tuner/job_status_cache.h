// The latest published status of each job, for callers that must not wait for a search or a commit.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "database/reader.h"
#include "tuner/capabilities.h"
#include "tuner/steady_clock.h"

namespace whet {

// Safe to call from several threads. A job that is not in the cache is read from the database.
class JobStatusCache {
 public:
  struct Entry {
    v1::Job summary;
    std::optional<Capabilities> needs;  // Set if the job is in the tuner's queue.
    absl::Time deadline = absl::InfiniteFuture();
    bool is_stored = false;  // The job is not loaded.
  };

  explicit JobStatusCache(DatabaseReader reader) : reader_(std::move(reader)) {}

  void Put(Entry entry);
  // Call this once the job's end is in the database.
  void Erase(int64_t id);
  absl::StatusOr<Entry> Find(int64_t id);
  // As StatusResponse::jobs.
  absl::StatusOr<std::vector<Entry>> Recent();

  // As StatusResponse::paused.
  void SetPaused(std::string reason);
  std::string paused();

  // Returns when the job has ended or is not in the cache, or after `limit`. Returns false, without
  // waiting, once Close has been called.
  bool AwaitEnd(int64_t id, absl::Duration limit);
  void Close();

 private:
  using Entries = std::map<int64_t, std::shared_ptr<const Entry>>;

  // The tuner takes `mutex_` under its own, so `mutex_` is never held while the disk is read.
  absl::Mutex reader_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  DatabaseReader reader_ ABSL_GUARDED_BY(reader_mutex_);

  absl::Mutex mutex_;
  SteadyCondVar ended_;
  Entries entries_ ABSL_GUARDED_BY(mutex_);
  std::string paused_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace whet
