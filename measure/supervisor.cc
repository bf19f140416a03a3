#include "measure/supervisor.h"

#include <algorithm>
#include <vector>

#include "absl/time/clock.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr absl::Duration kPollInterval = absl::Milliseconds(100);
// For a stall that is no schedule's, such as a reference that would take for ever.
constexpr absl::Duration kLeaseLimit = absl::Minutes(20);

// The slots that are in use, or only those whose time is up.
std::vector<int> BusySlots(const Progress& progress, bool overdue) {
  const int64_t now_ns = WhetNanoseconds();
  std::vector<int> busy;
  for (int i = 0; i < std::ssize(progress.slots); ++i) {
    const Progress::Slot& slot = progress.slots[i];
    if (slot.phase == Progress::Phase::kIdle) continue;
    if (!overdue || slot.deadline_ns < now_ns) busy.push_back(i);
  }
  return busy;
}

}  // namespace

struct Supervisor::Attempt {
  std::optional<v1::Results> results;
  // Without results: what happened, and in which slot if that is known.
  v1::Measurement failure;
  std::optional<int> culprit;
  bool killed = false;
};

absl::StatusOr<v1::Results> Supervisor::Measure(const v1::Lease& lease,
                                                const std::function<bool()>& wanted) {
  const absl::Time start = absl::Now();
  v1::Lease rest = lease;
  std::vector<std::pair<int, v1::Measurement>> removed;  // From `rest`, at these positions.
  v1::Results results;
  for (bool careful = false;;) {
    WHET_ASSIGN_OR_RETURN(Attempt attempt, Try(rest, careful, wanted));
    if (attempt.results) {
      results = *std::move(attempt.results);
      break;
    }
    if (!careful && (attempt.killed || !attempt.culprit)) {
      careful = true;
    } else if (!attempt.culprit) {
      results.set_error(Cat("the measuring process failed: ", attempt.failure.message()));
      break;
    } else if (*attempt.culprit == 0) {
      *results.mutable_incumbent() = attempt.failure;
      break;
    } else {
      removed.emplace_back(*attempt.culprit - 1, attempt.failure);
      rest.mutable_candidates()->DeleteSubrange(*attempt.culprit - 1, 1);
    }
    if (lease.time_limit_ms() > 0) {
      const int64_t spent_ms = absl::ToInt64Milliseconds(absl::Now() - start);
      rest.set_time_limit_ms(std::max<int64_t>(lease.time_limit_ms() - spent_ms, 1));
    }
  }

  results.set_lease(lease.id());
  auto& candidates = *results.mutable_candidates();
  while (candidates.size() < rest.candidates_size()) candidates.Add();
  for (; !removed.empty(); removed.pop_back()) {
    auto& [position, failure] = removed.back();
    candidates.Add(std::move(failure));
    std::rotate(candidates.pointer_begin() + position, candidates.pointer_end() - 1,
                candidates.pointer_end());
  }
  return results;
}

absl::StatusOr<Supervisor::Attempt> Supervisor::Try(const v1::Lease& lease, bool careful,
                                                    const std::function<bool()>& wanted) {
  // Unless it is put back, the child ends with this call.
  std::unique_ptr<Child> child = std::move(child_);
  if (child == nullptr) {
    WHET_ASSIGN_OR_RETURN(child, Child::Start());
    ++children_started_;
  }
  Progress& progress = child->progress();
  progress.build_one_at_a_time = careful;
  child->Send(lease);

  const absl::Time deadline = absl::Now() + kLeaseLimit;
  std::vector<int> overdue;
  bool stalled = false;
  while (!stalled && !child->Await(kPollInterval)) {
    overdue = BusySlots(progress, /*overdue=*/true);
    stalled = !overdue.empty() || absl::Now() > deadline;
    if (!stalled && !wanted()) return absl::CancelledError("the lease is no longer wanted");
  }
  Attempt attempt;
  if (!stalled) attempt.results = child->Receive();
  if (attempt.results) {
    if (child->ResidentBytes() <= memory_limit_bytes_) child_ = std::move(child);
    return attempt;
  }

  const Child::Death death = child->End();
  const std::vector<int> suspects = stalled ? overdue : BusySlots(progress, /*overdue=*/false);
  if (suspects.size() == 1 || (stalled && !suspects.empty())) attempt.culprit = suspects.front();
  const bool building =
      attempt.culprit && progress.slots[*attempt.culprit].phase == Progress::Phase::kBuilding;
  if (stalled) {
    attempt.failure.set_outcome(v1::Measurement::TIMEOUT);
    attempt.failure.set_message(building ? "took too long to build" : "took too long to run");
  } else {
    attempt.failure.set_outcome(building ? v1::Measurement::BUILD_ERROR : v1::Measurement::CRASH);
    attempt.failure.set_message(death.description);
    attempt.killed = death.killed;
  }
  return attempt;
}

}  // namespace whet
