#include "tuner/job_board.h"

#include "database/database.h"
#include "proto/status.h"

namespace whet {

void JobBoard::Post(Notice notice) {
  const std::scoped_lock lock(mutex_);
  if (HasEnded(notice.summary)) ended_.notify_all();
  const int64_t id = notice.summary.id();
  notices_[id] = std::make_shared<const Notice>(std::move(notice));
}

void JobBoard::Withdraw(int64_t id) {
  const std::scoped_lock lock(mutex_);
  notices_.erase(id);
  ended_.notify_all();
}

absl::StatusOr<JobBoard::Notice> JobBoard::Find(int64_t id) {
  {
    const std::scoped_lock lock(mutex_);
    if (const auto posted = notices_.find(id); posted != notices_.end()) return *posted->second;
  }
  const std::scoped_lock lock(reader_mutex_);
  WHET_ASSIGN_OR_RETURN(v1::Job stored, reader_.FindJob(id));
  return Notice{std::move(stored)};
}

absl::StatusOr<std::vector<JobBoard::Notice>> JobBoard::Recent() {
  const std::scoped_lock reading(reader_mutex_);
  std::unique_lock lock(mutex_);
  const Notices notices = notices_;
  lock.unlock();
  WHET_ASSIGN_OR_RETURN(std::vector<v1::Job> jobs, reader_.RecentJobs());
  std::vector<Notice> recent;
  recent.reserve(jobs.size());
  for (v1::Job& stored : jobs) {
    const auto posted = notices.find(stored.id());
    const bool is_newer = posted != notices.end() && !HasEnded(stored);
    recent.push_back(is_newer ? *posted->second : Notice{std::move(stored)});
  }
  return recent;
}

void JobBoard::SetPaused(std::string reason) {
  const std::scoped_lock lock(mutex_);
  paused_ = std::move(reason);
}

std::string JobBoard::paused() {
  const std::scoped_lock lock(mutex_);
  return paused_;
}

bool JobBoard::AwaitEnd(int64_t id, absl::Duration limit) {
  std::unique_lock lock(mutex_);
  ended_.wait_for(lock, absl::ToChronoNanoseconds(limit), [&] {
    const auto posted = notices_.find(id);
    return closed_ || posted == notices_.end() || HasEnded(posted->second->summary);
  });
  return !closed_;
}

void JobBoard::Close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  ended_.notify_all();
}

}  // namespace whet
