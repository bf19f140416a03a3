#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "client/cli/commands.h"
#include "client/cli/flags.h"
#include "client/cli/progress.h"
#include "client/driver/job_client.h"
#include "compiler/schedule/target.h"
#include "database/database.h"
#include "database/reader.h"
#include "proto/status.h"

namespace whet {
namespace {

struct JobFlags {
  StoreFlags store;
  bool json = false;
};

struct WatchFlags : JobFlags {
  std::string id;
  bool once = false;  // Print the job as it is now, for a session that waits for it.
};

struct CancelFlags : JobFlags {
  std::vector<std::string> ids;
  bool all = false;
  bool stranded = false;
  std::string target;
  int64_t threads = 0;  // 0 if not given.
  std::string name;
};

absl::StatusOr<int64_t> ParseJobId(const std::string& text) {
  int64_t id = 0;
  if (absl::SimpleAtoi(text, &id)) return id;
  return BadInput("'", text, "' is not the number of a job: see `whet status`");
}

// Without a daemon, only a job that has ended can be reported on.
absl::StatusOr<v1::Job> EndedJobIn(const std::string& database, int64_t id) {
  WHET_ASSIGN_OR_RETURN(DatabaseReader reader, DatabaseReader::Open(database));
  WHET_ASSIGN_OR_RETURN(v1::Job job, reader.FindJob(id));
  if (HasEnded(job)) return job;
  return absl::FailedPreconditionError(
      Cat("no daemon serves ", database, ", so job ", id, " is out of reach"));
}

absl::Status WatchJob(const WatchFlags& flags) {
  WHET_ASSIGN_OR_RETURN(const int64_t id, ParseJobId(flags.id));
  WHET_ASSIGN_OR_RETURN(const Store store, ChooseLiveStore(flags.store));
  if (flags.once && !store.server.empty()) {
    WHET_ASSIGN_OR_RETURN(const v1::Job now, JobClient(store).Peek(id));
    PrintJson(JobJson(now));
    return absl::OkStatus();
  }
  WHET_ASSIGN_OR_RETURN(const v1::Job job, store.server.empty()
                                               ? EndedJobIn(store.db, id)
                                               : JobClient(store, PrintingObserver()).Watch(id));
  if (flags.json) PrintJson(JobJson(job));
  if (job.state() != v1::Job::DONE) return absl::AbortedError(OutcomeLine(job));
  if (!flags.json) PrintLine(OutcomeLine(job));
  return absl::OkStatus();
}

absl::StatusOr<v1::JobFilter> FilterOf(const CancelFlags& flags) {
  const bool has_condition = flags.stranded || !flags.target.empty() || !flags.name.empty();
  if ((flags.ids.empty() ? 0 : 1) + (flags.all ? 1 : 0) + (has_condition ? 1 : 0) != 1) {
    return BadInput("say which jobs in one way: by their numbers, with --all, or with any of ",
                    "--stranded, --target and --name");
  }
  v1::JobFilter filter;
  for (const std::string& text : flags.ids) {
    WHET_ASSIGN_OR_RETURN(const int64_t id, ParseJobId(text));
    filter.add_ids(id);
  }
  filter.set_stranded(flags.stranded);
  filter.set_name(flags.name);
  if (!flags.target.empty()) {
    WHET_ASSIGN_OR_RETURN(Target target, ParseTarget(flags.target));
    if (flags.threads != 0) target.threads = static_cast<int>(flags.threads);
    const std::string text = target.ToString();
    const bool has_threads =
        flags.threads != 0 || flags.target.find("threads=") != std::string::npos;
    filter.set_target(has_threads ? text : text.substr(0, text.rfind(",threads=")));
  } else if (flags.threads != 0) {
    return BadInput("--threads goes with --target");
  }
  return filter;
}

absl::StatusOr<v1::JobList> CancelIn(const Store& store, const v1::JobFilter& filter) {
  if (!store.server.empty()) return JobClient(store).Cancel(filter);
  if (filter.ids().empty()) {
    return absl::FailedPreconditionError(
        Cat("no daemon serves ", store.db, ", so its jobs are out of reach"));
  }
  v1::JobList list;
  for (const int64_t id : filter.ids()) {
    WHET_ASSIGN_OR_RETURN(*list.add_jobs(), EndedJobIn(store.db, id));
  }
  return list;
}

absl::Status CancelJobs(const CancelFlags& flags) {
  WHET_ASSIGN_OR_RETURN(const v1::JobFilter filter, FilterOf(flags));
  WHET_ASSIGN_OR_RETURN(const Store store, ChooseLiveStore(flags.store));
  WHET_ASSIGN_OR_RETURN(const v1::JobList list, CancelIn(store, filter));
  if (flags.json) {
    Json jobs = Json::array();
    for (const v1::Job& job : list.jobs()) jobs.push_back(JobJson(job));
    PrintJson(flags.ids.size() == 1 ? jobs[0] : Json::object({{"jobs", jobs}}));
    return absl::OkStatus();
  }
  for (const v1::Job& job : list.jobs()) PrintLine(OutcomeLine(job));
  if (list.jobs().empty()) Note("there is no such job to cancel");
  return absl::OkStatus();
}

void AddWatch(Command command) {
  const auto flags = std::make_shared<WatchFlags>();
  command.Argument("ID", flags->id, "The job's number");
  AddStoreFlags(command, flags->store);
  command.JsonFlag(flags->json);
  command.Flag("--internal-once", flags->once, "");
  command.OnRun([flags] { return WatchJob(*flags); });
}

void AddCancel(Command command) {
  const auto flags = std::make_shared<CancelFlags>();
  command.Arguments("ID", flags->ids, "The jobs' numbers");
  command.Flag("--all", flags->all, "Every job that has not ended");
  command.Flag("--stranded", flags->stranded, "The jobs that no worker of the daemon could take");
  command.Option("--target", "NAME", flags->target, "The jobs for this target, as `tune` takes it");
  command.IntegerOption("--threads", flags->threads, 1, std::numeric_limits<int>::max(),
                        "With --target: as `tune` takes it");
  command.Option("--name", "NAME", flags->name, "The jobs of this model, as `status` shows it");
  AddStoreFlags(command, flags->store);
  command.JsonFlag(flags->json);
  command.OnRun([flags] { return CancelJobs(*flags); });
}

}  // namespace

void AddJobCommand(Command whet) {
  const std::string watch = "whet job watch 3 --server 127.0.0.1:7461";
  const std::string cancel = "whet job cancel 3 4 --server 127.0.0.1:7461";
  Command job = whet.Add("job", "Watch or cancel jobs", {watch, cancel});
  AddWatch(job.Add("watch", "Show a job's progress until it ends", {watch}));
  AddCancel(job.Add("cancel", "End jobs, keeping what they have found",
                    {cancel, "whet job cancel --stranded --server 127.0.0.1:7461"}));
}

}  // namespace whet
