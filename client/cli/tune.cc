#include <iostream>
#include <limits>
#include <memory>
#include <utility>

#include "client/cli/commands.h"
#include "client/cli/flags.h"
#include "client/cli/interrupt.h"
#include "client/cli/plan_output.h"
#include "client/cli/progress.h"
#include "client/driver/seen_sizes.h"
#include "proto/status.h"

namespace whet {
namespace {

struct TuneFlags {
  PlanFlags plan;
  std::string time;
  TuneOptions options;
  std::string output;
  bool reads_sizes = false;  // Standard input has what a session has run, for ReadSeenSizes.
  bool only_misses = false;  // Leave a job with the daemon, if those sizes need one.
  bool json = false;
};

void PrintResult(const TuneFlags& flags, const PlannedModel& planned, const v1::Job& job,
                 absl::Duration elapsed) {
  if (flags.json) {
    Json json = JobJson(job);
    json["seconds"] = absl::ToDoubleSeconds(elapsed);
    json.update(PlanJson(planned));
    PrintJson(json);
  } else if (!flags.options.detach) {
    PrintPlanTable(planned);
  } else {
    PrintLine(job.id());
  }
}

absl::Status RunTune(const TuneFlags& flags) {
  TuneOptions options = flags.options;
  options.start = absl::Now();
  options.will_compile = !flags.output.empty();
  if (!flags.time.empty()) {
    WHET_ASSIGN_OR_RETURN(options.time, ParseJobTime("--time", flags.time));
  } else if (options.trials == 0) {
    options.time = absl::Seconds(120);
  }
  if (options.will_compile && options.detach) {
    return BadInput("-o cannot be written with --detach: compile afterwards");
  }
  WHET_ASSIGN_OR_RETURN(const Store store, ChooseStore(flags.plan.store));
  if (options.will_compile) WHET_RETURN_IF_ERROR(CheckOutput({.path = flags.output}, store));

  // Until the model is loaded there is nothing to keep, so Ctrl-C still ends the process at once.
  WHET_ASSIGN_OR_RETURN(PreparedModel prepared, PrepareModel(flags.plan, PrintingObserver()));
  if (flags.reads_sizes) {
    WHET_ASSIGN_OR_RETURN(options.seen, ReadSeenSizes(std::cin, prepared.model));
  }
  if (flags.only_misses) {
    WHET_ASSIGN_OR_RETURN(const std::optional<v1::Job> job,
                          QueueSeenSizes(std::move(prepared), options.seen, store));
    PrintJson(job ? JobJson(*job) : Json::object());
    return absl::OkStatus();
  }
  const Interrupt interrupt;
  WHET_ASSIGN_OR_RETURN(TuneResult result, TuneModel(std::move(prepared), store, options,
                                                     PrintingObserver(), interrupt.token()));
  auto& [job, planned] = result;

  // Ctrl-C only ends the search early, so the rest goes on as if time had run out.
  const bool succeeded = options.detach || job.state() == v1::Job::DONE ||
                         (job.state() == v1::Job::CANCELLED && Interrupt::ByUser());
  if (succeeded && !options.detach) Note(OutcomeLine(job));
  if (succeeded && options.will_compile) {
    PrintingObserver().on_phase("compiling");
    WHET_RETURN_IF_ERROR(CompilePlan(planned, {.path = flags.output}).status());
    Note(Cat("wrote ", flags.output));
  }
  PrintResult(flags, planned, job, absl::Now() - options.start);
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
  command.IntegerOption("--trials", flags->options.trials, 1, kHighest,
                        "Stop after this many new schedules");
  command.IntegerOption("--seed", flags->options.seed, 0, kHighest,
                        "Seed of the search (default: 0)");
  command.IntegerOption("--priority", flags->options.priority, -1000, 1000,
                        "On a daemon, jobs with a higher one go first (default: 0)");
  command.Flag("--detach", flags->options.detach,
               "Leave the job with the daemon, and print its number");
  command.Option("-o,--output", "OUT.so", flags->output, "Compile the model afterwards");
  command.Flag("--internal-sizes", flags->reads_sizes, "");
  command.Flag("--internal-misses", flags->only_misses, "");
  command.JsonFlag(flags->json);
  command.OnRun([flags] { return RunTune(*flags); });
}

}  // namespace whet
