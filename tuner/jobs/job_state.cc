#include "tuner/jobs/job_state.h"

#include <algorithm>
#include <array>
#include <utility>

#include "database/database.h"
#include "proto/status.h"

namespace whet {
namespace {

struct Transition {
  JobEvent event;
  // The row applies in any phase from `first` to `last`.
  JobPhase first;
  JobPhase last;
  JobPhase to;
};

constexpr auto kTransitions = std::to_array<Transition>({
    {JobEvent::kLoadStarted, JobPhase::kStored, JobPhase::kStored, JobPhase::kLoading},
    {JobEvent::kLoaded, JobPhase::kLoading, JobPhase::kLoading, JobPhase::kReady},
    {JobEvent::kFirstRequest, JobPhase::kReady, JobPhase::kReady, JobPhase::kCovering},
    {JobEvent::kProbingDue, JobPhase::kCovering, JobPhase::kCovering, JobPhase::kProbing},
    {JobEvent::kProbed, JobPhase::kProbing, JobPhase::kProbing, JobPhase::kRescalingDue},
    {JobEvent::kRoundOut, JobPhase::kRescalingDue, JobPhase::kRescalingDue, JobPhase::kRescaling},
    {JobEvent::kRoundBack, JobPhase::kRescaling, JobPhase::kRescaling, JobPhase::kRescalingDue},
    {JobEvent::kRescalingOver, JobPhase::kRescalingDue, JobPhase::kRescaling, JobPhase::kTuning},
    {JobEvent::kSearchOver, JobPhase::kCovering, JobPhase::kTuning, JobPhase::kFinalDue},
    {JobEvent::kRoundOut, JobPhase::kFinalDue, JobPhase::kFinalDue, JobPhase::kInFinal},
    {JobEvent::kRoundBack, JobPhase::kInFinal, JobPhase::kInFinal, JobPhase::kFinalDue},
    {JobEvent::kUnloaded, JobPhase::kLoading, JobPhase::kRescalingDue, JobPhase::kStored},
    {JobEvent::kUnloaded, JobPhase::kTuning, JobPhase::kFinalDue, JobPhase::kStored},
});

// The names that users see, in the order of JobPhase. "heat" is a rescaling round.
constexpr auto kPhaseNames =
    std::to_array<const char*>({"stored", "loading", "ready", "covering", "probing", "heat", "heat",
                                "tuning", "finals", "finals", ""});
static_assert(kPhaseNames.size() == static_cast<size_t>(JobPhase::kEnded) + 1);

}  // namespace

JobState::JobState(v1::Job summary) : summary_(std::move(summary)) { Enter(JobPhase::kStored); }

void JobState::On(JobEvent event) {
  const auto* transition = std::ranges::find_if(kTransitions, [&](const Transition& row) {
    return row.event == event && row.first <= phase_ && phase_ <= row.last;
  });
  WHET_CHECK(transition != kTransitions.end(), "event ", static_cast<int>(event), " in phase ",
             static_cast<int>(phase_));
  Enter(transition->to);
}

void JobState::End(v1::Job::State outcome, const std::string& message) {
  WHET_CHECK(!ended(), "job ", summary_.id(), " has ended already");
  Enter(JobPhase::kEnded);
  summary_.set_state(outcome);
  summary_.set_message(message);
  WHET_CHECK(HasEnded(summary_), "not an outcome");
}

void JobState::Enter(JobPhase phase) {
  phase_ = phase;
  summary_.set_state(running() ? v1::Job::RUNNING : v1::Job::QUEUED);
  summary_.set_phase(kPhaseNames[static_cast<size_t>(phase)]);
}

}  // namespace whet
