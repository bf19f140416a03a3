#include "measure/supervisor.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "compiler/schedule/target.h"
#include "measure/rounds/round.h"
#include "proto/log.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr absl::Duration kPollInterval = absl::Milliseconds(100);
// A poll that takes this long shows that we were suspended, and likely the child with us.
constexpr double kSuspendedUs = 1e6;
// Ends a stall that no schedule causes, such as a reference evaluation that would take for ever.
constexpr double kLeaseLimitUs = 20 * 60e6;
// More kills than this in one lease are taken to come from the kernel, for lack of memory.
constexpr int kMostOutsideKills = 4;
// What the driver and NVIDIA's libraries may keep resident.
constexpr int64_t kCudaBytes = int64_t{3} << 30;

// The slots that are in use, or only those whose time is up.
std::vector<int> BusySlots(const Progress& progress, bool overdue) {
  const int64_t now_ns = WhetNanoseconds();
  std::vector<int> busy;
  for (int i = 0; i < Progress::kSlots; ++i) {
    const Progress::Slot& slot = progress.slots[i];
    if (slot.phase == Progress::Phase::kIdle) continue;
    if (!overdue || slot.deadline_ns < now_ns) busy.push_back(i);
  }
  return busy;
}

// The entries of a lease are its models, or else its incumbent and its candidates.
int EntryCount(const v1::Lease& lease) {
  return lease.has_models() ? lease.models().models_size() : 1 + lease.candidates_size();
}

// Returns false if the rest cannot be measured without that entry.
bool RemoveEntry(v1::Lease& lease, int position) {
  if (lease.has_models() ? EntryCount(lease) == 1 : position == 0) return false;
  if (lease.has_models()) {
    lease.mutable_models()->mutable_models()->DeleteSubrange(position, 1);
  } else {
    lease.mutable_candidates()->DeleteSubrange(position - 1, 1);
  }
  return true;
}

void InsertEntry(v1::Results& results, int position, v1::Measurement entry) {
  if (position == 0) entry = std::exchange(*results.mutable_incumbent(), std::move(entry));
  auto& candidates = *results.mutable_candidates();
  candidates.Add(std::move(entry));
  std::rotate(candidates.pointer_begin() + std::max(position - 1, 0), candidates.pointer_end() - 1,
              candidates.pointer_end());
}

}  // namespace

enum class Supervisor::Ending : uint8_t { kAnswerOrDeath, kStall, kSuspension, kMemory };

struct Supervisor::Attempt {
  std::optional<v1::Results> results;
  // Without results: what happened, and in which slot if that is known.
  v1::Measurement failure;
  std::optional<int> culprit;
  bool from_outside = false;
  bool out_of_memory = false;
};

void Supervisor::UseCores(const std::vector<int>& cores) {
  if (std::exchange(cores_, cores) != cores && child_ != nullptr) child_->Confine(cores);
}

absl::StatusOr<v1::Results> Supervisor::Measure(const v1::Lease& lease,
                                                const std::function<bool()>& wanted) {
  const int64_t start_ns = WhetNanoseconds();
  v1::Lease rest = lease;
  std::vector<std::pair<int, v1::Measurement>> removed;  // From `rest`, at these positions.
  v1::Results results;
  int outside_kills = 0;
  for (bool one_at_a_time = false;;) {
    WHET_ASSIGN_OR_RETURN(Attempt attempt, Try(rest, one_at_a_time, wanted));
    if (attempt.results) {
      results = *std::move(attempt.results);
      break;
    }
    LogWarning("the measuring child has ended", {{"cause", attempt.failure.message()}});
    if (attempt.from_outside && outside_kills < kMostOutsideKills) {
      ++outside_kills;
    } else if (!one_at_a_time && (attempt.out_of_memory || !attempt.culprit)) {
      one_at_a_time = true;
    } else if (!attempt.culprit) {
      results.set_error(Cat("the measuring process failed: ", attempt.failure.message()));
      break;
    } else if (RemoveEntry(rest, *attempt.culprit)) {
      removed.emplace_back(*attempt.culprit, attempt.failure);
    } else {
      *results.mutable_incumbent() = attempt.failure;
      break;
    }
    if (lease.time_limit_ms() > 0) {
      const auto spent_ms = static_cast<int64_t>(MicrosecondsSince(start_ns) / 1e3);
      rest.set_time_limit_ms(std::max<int64_t>(lease.time_limit_ms() - spent_ms, 1));
    }
  }

  results.set_lease(lease.id());
  const int entries = std::min(EntryCount(rest), Progress::kSlots);
  while (1 + results.candidates_size() < entries) results.add_candidates();
  for (; !removed.empty(); removed.pop_back()) {
    InsertEntry(results, removed.back().first, std::move(removed.back().second));
  }
  return results;
}

absl::StatusOr<Supervisor::Ending> Supervisor::Watch(const Child& child,
                                                     const std::function<bool()>& wanted) const {
  const int64_t start_ns = WhetNanoseconds();
  bool suspended = false;
  for (int64_t poll_ns = start_ns; !child.Await(kPollInterval); poll_ns = WhetNanoseconds()) {
    if (child.IsStopped()) return Ending::kSuspension;
    suspended |= MicrosecondsSince(poll_ns) > kSuspendedUs;
    if (!BusySlots(child.progress(), /*overdue=*/true).empty() ||
        MicrosecondsSince(start_ns) > kLeaseLimitUs) {
      return suspended ? Ending::kSuspension : Ending::kStall;
    }
    if (child.ResidentBytes() > limits_.most_bytes) return Ending::kMemory;
    if (!wanted()) return absl::CancelledError("the lease is no longer wanted");
  }
  return Ending::kAnswerOrDeath;
}

absl::StatusOr<Supervisor::Attempt> Supervisor::Try(const v1::Lease& lease, bool one_at_a_time,
                                                    const std::function<bool()>& wanted) {
  // Unless it is put back, the child ends with this call.
  std::unique_ptr<Child> child = std::move(child_);
  const std::string gpu = ParseTarget(lease.target()).value_or(Target()).gpu;
  if (child == nullptr || (!gpu.empty() && gpu != child->gpu())) {
    child.reset();
    WHET_ASSIGN_OR_RETURN(child, Child::Start(gpu));
    if (!cores_.empty()) child->Confine(cores_);
    ++children_started_;
  }
  Progress& progress = child->progress();
  progress.build_one_at_a_time = one_at_a_time;
  child->Send(lease);
  WHET_ASSIGN_OR_RETURN(const Ending ending, Watch(*child, wanted));

  Attempt attempt;
  if (ending == Ending::kAnswerOrDeath) attempt.results = child->Receive();
  if (attempt.results) {
    // Twice, for what the allocator keeps of the caches' earlier contents.
    const int64_t growth = child->ResidentBytes() - (child->gpu().empty() ? 0 : kCudaBytes) -
                           2 * std::clamp<int64_t>(progress.kept_bytes, 0, limits_.most_bytes);
    if (growth <= limits_.most_growth_bytes) child_ = std::move(child);
    return attempt;
  }

  const Child::Death death = child->End();
  const bool stalled = ending == Ending::kStall || ending == Ending::kSuspension;
  const std::vector<int> suspects = BusySlots(progress, /*overdue=*/stalled);
  if ((suspects.size() == 1 || (stalled && !suspects.empty())) &&
      suspects.front() < EntryCount(lease)) {
    attempt.culprit = suspects.front();
  }
  const bool building =
      attempt.culprit && progress.slots[*attempt.culprit].phase == Progress::Phase::kBuilding;
  attempt.out_of_memory = ending == Ending::kMemory;
  attempt.from_outside =
      ending == Ending::kSuspension || (ending == Ending::kAnswerOrDeath && death.from_outside);
  if (stalled) {
    attempt.failure.set_outcome(v1::Measurement::TIMEOUT);
    attempt.failure.set_message(building ? "took too long to build" : "took too long to run");
  } else {
    attempt.failure.set_outcome(building ? v1::Measurement::BUILD_ERROR : v1::Measurement::CRASH);
    attempt.failure.set_message(
        attempt.out_of_memory ? Cat("took more than ", limits_.most_bytes >> 20, " MiB of memory")
                              : death.description);
  }
  return attempt;
}

}  // namespace whet
