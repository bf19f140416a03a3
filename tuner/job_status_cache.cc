#include "tuner/job_status_cache.h"

#include "database/database.h"
#include "proto/status.h"

namespace whet {

void JobStatusCache::Put(Entry entry) {
  const absl::MutexLock lock(&mutex_);
  if (HasEnded(entry.summary)) ended_.SignalAll();
  const int64_t id = entry.summary.id();
  entries_[id] = std::make_shared<const Entry>(std::move(entry));
}

void JobStatusCache::Erase(int64_t id) {
  const absl::MutexLock lock(&mutex_);
  entries_.erase(id);
  ended_.SignalAll();
}

absl::StatusOr<JobStatusCache::Entry> JobStatusCache::Find(int64_t id) {
  {
    const absl::MutexLock lock(&mutex_);
    if (const auto cached = entries_.find(id); cached != entries_.end()) return *cached->second;
  }
  const absl::MutexLock lock(&reader_mutex_);
  WHET_ASSIGN_OR_RETURN(v1::Job stored, reader_.FindJob(id));
  return Entry{std::move(stored)};
}

absl::StatusOr<std::vector<JobStatusCache::Entry>> JobStatusCache::Recent() {
  const absl::MutexLock reading(&reader_mutex_);
  mutex_.Lock();
  const Entries entries = entries_;
  mutex_.Unlock();
  WHET_ASSIGN_OR_RETURN(std::vector<v1::Job> jobs, reader_.RecentJobs());
  std::vector<Entry> recent;
  recent.reserve(jobs.size());
  for (v1::Job& stored : jobs) {
    const auto cached = entries.find(stored.id());
    const bool is_newer = cached != entries.end() && !HasEnded(stored);
    recent.push_back(is_newer ? *cached->second : Entry{std::move(stored)});
  }
  return recent;
}

void JobStatusCache::SetPaused(std::string reason) {
  const absl::MutexLock lock(&mutex_);
  paused_ = std::move(reason);
}

std::string JobStatusCache::paused() {
  const absl::MutexLock lock(&mutex_);
  return paused_;
}

bool JobStatusCache::AwaitEnd(int64_t id, absl::Duration limit) {
  const absl::Time until = SteadyNow() + limit;
  const absl::MutexLock lock(&mutex_);
  while (!closed_ && entries_.contains(id) && !HasEnded(entries_.at(id)->summary)) {
    if (!ended_.WaitUntil(mutex_, until)) break;
  }
  return !closed_;
}

void JobStatusCache::Close() {
  const absl::MutexLock lock(&mutex_);
  closed_ = true;
  ended_.SignalAll();
}

}  // namespace whet
