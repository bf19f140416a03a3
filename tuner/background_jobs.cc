#include "tuner/background_jobs.h"

namespace whet {
namespace {

// An identity begins with a plan's key, which for a mix ends with "@" and its tag.
std::string WithoutMixTag(std::string identity) {
  const size_t end = identity.find(' ');
  if (const size_t at = identity.find('@'); at < end) identity.erase(at, end - at);
  return identity;
}

}  // namespace

QueuedJob* FindJobOfModel(const JobQueue& queue, const std::string& identity, int priority) {
  const std::string model = WithoutMixTag(identity);
  for (const auto& queued : queue.jobs()) {
    const v1::Job& other = queued->state().summary();
    if (!queued->ended() && other.priority() >= priority &&
        WithoutMixTag(other.identity()) == model) {
      return queued.get();
    }
  }
  return nullptr;
}

void EndedBackgroundJobs::Add(const v1::Job& ended, absl::Time now) {
  if (ended.priority() >= 0) return;
  std::erase_if(by_model_, [&](const auto& entry) { return entry.second.until <= now; });
  by_model_[WithoutMixTag(ended.identity())] = {
      ended.id(), ended.identity(), ended.state() == v1::Job::DONE, now + kBackgroundJobInterval};
}

std::optional<int64_t> EndedBackgroundJobs::Find(const std::string& identity,
                                                 absl::Time now) const {
  const auto found = by_model_.find(WithoutMixTag(identity));
  if (found == by_model_.end()) return std::nullopt;
  const Ended& last = found->second;
  if (last.until <= now || (last.done && last.identity != identity)) return std::nullopt;
  return last.id;
}

}  // namespace whet
