// What the jobs have last said of themselves, for callers that must not wait for a search or for
// the disk.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "database/reader.h"
#include "tuner/capabilities.h"

namespace whet {

// Safe to call from several threads. For a job that is not posted, the database answers.
class JobBoard {
 public:
  struct Notice {
    v1::Job summary;
    std::optional<Capabilities> needs;  // Of a job that wants workers.
    absl::Time deadline = absl::InfiniteFuture();
    bool is_stored = false;  // And not loaded.
  };

  explicit JobBoard(DatabaseReader reader) : reader_(std::move(reader)) {}

  void Post(Notice notice);
  // The job's end is in the database.
  void Withdraw(int64_t id);
  absl::StatusOr<Notice> Find(int64_t id);
  // As StatusResponse::jobs.
  absl::StatusOr<std::vector<Notice>> Recent();

  // As StatusResponse::paused.
  void SetPaused(std::string reason);
  std::string paused();

  // Returns when the job has ended or is not posted, or after `limit`. False if the board is
  // closed.
  bool AwaitEnd(int64_t id, absl::Duration limit);
  void Close();

 private:
  using Notices = std::map<int64_t, std::shared_ptr<const Notice>>;

  // The tuner posts while it holds its own lock, so `mutex_` is never held for a read of the disk.
  std::mutex reader_mutex_;
  DatabaseReader reader_;

  std::mutex mutex_;
  std::condition_variable ended_;
  Notices notices_;
  std::string paused_;
  bool closed_ = false;
};

}  // namespace whet
