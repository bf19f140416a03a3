#include "client/cli/tune.h"

#include <algorithm>
#include <cstdio>
#include <limits>
#include <memory>

#include "absl/time/clock.h"
#include "client/cli/compile.h"
#include "client/cli/interrupt.h"
#include "client/cli/job_client.h"
#include "client/cli/local_tuner.h"
#include "client/cli/plan_output.h"
#include "client/cli/progress.h"
#include "client/cli/wrap_up_time.h"
#include "compiler/backends/backends.h"
#include "database/database.h"
#include "database/sqlite/writer_lock.h"
#include "proto/status.h"

namespace whet {
namespace {

struct TuneFlags {
  PlanFlags plan;
  std::string time;
  int64_t trials = 0;
  int64_t seed = 0;
  int64_t priority = 0;
  bool detach = false;
  std::string output;
  bool json = false;
};

// Infinite if only --trials was given.
absl::StatusOr<absl::Duration> TimeBudget(const TuneFlags& flags) {
  if (flags.time.empty()) return flags.trials > 0 ? absl::InfiniteDuration() : absl::Seconds(120);
  return ParseJobTime("--time", flags.time);
}

v1::JobSpec MakeSpec(const TuneFlags& flags, const PlannedModel& planned) {
  v1::JobSpec spec = JobFor(flags.plan, planned);
  spec.set_trial_limit(flags.trials);
  spec.set_seed(flags.seed);
  spec.set_priority(static_cast<int>(flags.priority));
  return spec;
}

// The daemon that takes the job.
struct Venue {
  std::string address;
  std::unique_ptr<LocalTuner> local;  // If it is ours.
  absl::Duration waited;              // For another `tune` to finish with the file.
};

absl::StatusOr<Venue> FindVenue(const Store& store, const TuneFlags& flags,
                                const PlannedModel& planned, std::stop_source& stop) {
  if (!store.server.empty()) return Venue{store.server};
  WHET_RETURN_IF_ERROR(MakeDefaultFolder(store));
  const absl::Time start = absl::Now();
  for (bool first = true; !stop.stop_requested(); first = false) {
    if (std::string address = WriterLock::Advertised(store.db); !address.empty()) {
      Note(Cat(store.db, " is served at ", address, ", so the job goes there"));
      return Venue{std::move(address)};
    }
    if (flags.detach) {
      return BadInput("--detach needs a daemon to leave the job with: give --server HOST:PORT");
    }
    WHET_RETURN_IF_ERROR(CheckMeasurableHere(planned.target));
    for (const std::string& backend : planned.scope.Libraries()) {
      WHET_RETURN_IF_ERROR(InstalledLibrary(backend).status());
    }
    const absl::Duration waited = absl::Now() - start;
    auto local = LocalTuner::Start(
        store.db, [stop]() mutable { stop.request_stop(); }, planned.scope.Libraries());
    if (local.ok()) return Venue{(*local)->address(), *std::move(local), waited};
    if (!absl::IsAlreadyExists(local.status())) return local.status();
    if (first) Note(Cat("waiting for another `whet tune` to finish with ", store.db));
    absl::SleepFor(absl::Milliseconds(250));
  }
  return absl::CancelledError("interrupted");
}

// Follows the job to its end, which `stop` brings forward.
absl::StatusOr<v1::Job> Follow(const JobClient& client, const Venue& venue, int64_t id,
                               const std::stop_token& stop) {
  absl::StatusOr<v1::Job> job = client.Watch(id, stop);
  if (!job.ok() && stop.stop_requested()) job = client.Withdraw(id);
  if (job.ok() && !HasEnded(*job)) {
    job->set_state(v1::Job::CANCELLED);
    job->clear_phase();
    job->set_message("it goes on for the others who submitted it");
  }
  if (venue.local != nullptr) WHET_RETURN_IF_ERROR(venue.local->StopWorker());
  return job;
}

void PrintResult(const TuneFlags& flags, const PlannedModel& planned, const v1::Job& job,
                 absl::Duration elapsed) {
  if (flags.json) {
    Json json = JobJson(job);
    json["seconds"] = absl::ToDoubleSeconds(elapsed);
    json.update(PlanJson(planned));
    PrintJson(json);
  } else if (!flags.detach) {
    PrintPlanTable(planned);
  } else {
    std::puts(Cat(job.id()).c_str());
  }
}

absl::Status Tune(const TuneFlags& flags) {
  const absl::Time start = absl::Now();
  WHET_ASSIGN_OR_RETURN(const absl::Duration budget, TimeBudget(flags));
  if (!flags.output.empty()) {
    if (flags.detach) return BadInput("-o cannot be written with --detach: compile afterwards");
    WHET_RETURN_IF_ERROR(CheckOutputPath(flags.output));
    WHET_RETURN_IF_ERROR(CheckSparesDatabase(flags.plan, flags.output));
  }
  WHET_ASSIGN_OR_RETURN(const Store store, ChooseStore(flags.plan.store));
  WHET_ASSIGN_OR_RETURN(PlannedModel planned, LoadUnplanned(flags.plan));
  v1::JobSpec spec = MakeSpec(flags, planned);

  const Interrupt interrupt;
  std::stop_source stop;
  const std::stop_callback forward(interrupt.token(), [&stop] { stop.request_stop(); });
  WHET_ASSIGN_OR_RETURN(Venue venue, FindVenue(store, flags, planned, stop));
  if (budget != absl::InfiniteDuration()) {
    // Only the limit is the same for equal submissions.
    spec.set_time_limit_ms(std::max<int64_t>(1, absl::ToInt64Milliseconds(budget)));
    const absl::Duration kept_back =
        flags.detach ? absl::ZeroDuration() : TimeToWrapUp(planned, budget, !flags.output.empty());
    const absl::Duration spent = absl::Now() - start - venue.waited;
    spec.set_spent_ms(std::max<int64_t>(0, absl::ToInt64Milliseconds(spent + kept_back)));
  }
  const JobClient client(venue.address);
  WHET_ASSIGN_OR_RETURN(v1::Job job, venue.local != nullptr
                                         ? venue.local->daemon().Submit(spec, planned.alternatives)
                                         : client.Submit(spec, stop.get_token()));
  if (job.merged() > 0) Note(Cat("job ", job.id(), " is an equal job, so this one joins it"));
  if (flags.detach) {
    Note(Cat("job ", job.id(), " submitted. To follow it:\n  whet job watch ", job.id(),
             " --server ", ShellQuote(venue.address)));
  } else {
    WHET_ASSIGN_OR_RETURN(job, Follow(client, venue, job.id(), stop.get_token()));
  }
  WHET_RETURN_IF_ERROR(client.Insist([&] { return PlanFrom({.server = venue.address}, planned); },
                                     stop.get_token()));
  venue.local.reset();

  // Ctrl-C means "that will do", so all goes on as if time had run out.
  const bool succeeded = flags.detach || job.state() == v1::Job::DONE ||
                         (job.state() == v1::Job::CANCELLED && Interrupt::ByUser());
  if (succeeded && !flags.detach) Note(OutcomeLine(job));
  if (succeeded && !flags.output.empty()) {
    WHET_RETURN_IF_ERROR(WriteCompiled(planned, flags.output, flags.plan.model));
    Note(Cat("wrote ", flags.output));
  }
  PrintResult(flags, planned, job, absl::Now() - start);
  return succeeded ? absl::OkStatus() : absl::AbortedError(OutcomeLine(job));
}

}  // namespace

void AddTuneCommand(Command whet) {
  Command command = whet.Add(
      "tune", "Search for fast schedules, and store them",
      {"whet tune resnet50.onnx --threads 2 --time 120s --db records.db",
       "whet tune encoder.onnx --dim batch=1 --dim seq=1..512@16,128 --time 5m -o encoder.so",
       "whet tune dense.whet --dim M=128 --trials 200 --server 127.0.0.1:7461 --detach"});
  const auto flags = std::make_shared<TuneFlags>();
  constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();
  AddPlanFlags(command, flags->plan);
  command.Option(
      "--time", "DURATION", flags->time,
      "Wall time, apart from any wait for a worker (default: 120s, unless --trials is given)");
  command.IntegerOption("--trials", flags->trials, 1, kHighest,
                        "Stop after this many new schedules");
  command.IntegerOption("--seed", flags->seed, 0, kHighest, "Seed of the search (default: 0)");
  command.IntegerOption("--priority", flags->priority, -1000, 1000,
                        "On a daemon, jobs with a higher one go first (default: 0)");
  command.Flag("--detach", flags->detach, "Leave the job with the daemon, and print its number");
  command.Option("-o,--output", "OUT.so", flags->output, "Compile the model afterwards");
  command.JsonFlag(flags->json);
  command.OnRun([flags] { return Tune(*flags); });
}

}  // namespace whet
