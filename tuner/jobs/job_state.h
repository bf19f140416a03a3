// A job's state machine. Every change of phase is a row of the table in job_state.cc.
//
//   stored <-> loading -> ready -> covering -> probing -> rescaling due -> tuning -> final due
//                                                            ^     v                  ^     v
//                                                           rescaling                 in final
//
// A search that runs out of budget goes to "final due" from wherever it is. A job with no lease
// outstanding can be unloaded, which makes it "stored" again, and any job can end.
#pragma once

#include <cstdint>
#include <string>

#include "proto/whet.pb.h"

namespace whet {

enum class JobPhase : uint8_t {
  kStored,    // Only its summary is in memory. The rest is in the database.
  kLoading,   // A call is cutting its graph into workloads, without the tuner's mutex.
  kReady,     // No worker has asked it for work yet.
  kCovering,  // The default cover gets its records, and some tuning.
  kProbing,   // Other layouts, fusions and libraries get their first records.
  kRescalingDue,
  kRescaling,  // A rescaling round (job.h) is out. The search goes on meanwhile.
  kTuning,
  kFinalDue,
  kInFinal,
  kEnded,
};

enum class JobEvent : uint8_t {
  kLoadStarted,
  kLoaded,
  kFirstRequest,
  kProbingDue,
  kProbed,
  kRoundOut,   // A round of whole models has gone to a worker.
  kRoundBack,  // It has come back, or was lost.
  kRescalingOver,
  kSearchOver,
  kUnloaded,
};

// A job's phase, and the summary that users see, whose `state` and `phase` are derived from it.
class JobState {
 public:
  // The job starts as stored. `summary` is of one that has not ended.
  explicit JobState(v1::Job summary);

  JobPhase phase() const { return phase_; }
  bool ended() const { return phase_ == JobPhase::kEnded; }
  // True from the first request for work until the job is unloaded or ends.
  bool running() const { return phase_ > JobPhase::kReady && !ended(); }
  bool in_finals() const { return phase_ == JobPhase::kFinalDue || phase_ == JobPhase::kInFinal; }

  // Callers record progress in the summary, but must not set its `state` or `phase`.
  v1::Job& summary() { return summary_; }
  const v1::Job& summary() const { return summary_; }

  // REQUIRES: the table has a row for `event` in the present phase.
  void On(JobEvent event);
  // REQUIRES: !ended(), and `outcome` is a state of a job that has ended.
  void End(v1::Job::State outcome, const std::string& message);

 private:
  void Enter(JobPhase phase);

  JobPhase phase_ = JobPhase::kStored;
  v1::Job summary_;
};

}  // namespace whet
