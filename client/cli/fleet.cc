#include "client/cli/fleet.h"

#include <cstdio>
#include <memory>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "client/cli/interrupt.h"
#include "client/cli/job_client.h"
#include "client/cli/progress.h"
#include "client/cli/store.h"
#include "database/database.h"
#include "database/reader.h"
#include "measure/worker.h"
#include "proto/rpc.h"
#include "proto/status.h"
#include "tuner/service/daemon.h"

namespace whet {
namespace {

struct ServeFlags {
  std::string db;
  std::string listen = kDefaultAddress;
  bool insecure = false;
};

struct WorkerFlags {
  std::string server;
  std::string cores;
};

struct JobFlags {
  StoreFlags store;
  std::string id;
  bool json = false;
};

void LogLine(const std::string& line) {
  Note(Cat(absl::FormatTime("%Y-%m-%dT%H:%M:%SZ ", absl::Now(), absl::UTCTimeZone()),
           Printable(line)));
}

absl::Status Serve(const ServeFlags& flags) {
  WHET_RETURN_IF_ERROR(CheckAddress(flags.listen));
  if (!IsLoopback(flags.listen) && !flags.insecure) {
    return BadInput(flags.listen,
                    " is not a loopback address, and anyone who can reach the daemon can submit "
                    "jobs and records. On a network that you trust, add --insecure");
  }
  WHET_ASSIGN_OR_RETURN(const Store store, ChooseDatabase(flags.db));
  WHET_RETURN_IF_ERROR(MakeDefaultFolder(store));
  const Interrupt interrupt;
  WHET_ASSIGN_OR_RETURN(
      const std::unique_ptr<Daemon> daemon,
      Daemon::Start({.database = store.db, .address = flags.listen, .log = LogLine}));
  LogLine(Cat("serving ", store.db, ", listening on ", daemon->address()));
  interrupt.Wait();
  LogLine("stopping");
  return absl::OkStatus();
}

absl::Status Work(const WorkerFlags& flags) {
  WorkerOptions options;
  WHET_ASSIGN_OR_RETURN(options.server, ChooseServer(flags.server));
  if (!flags.cores.empty()) {
    WHET_ASSIGN_OR_RETURN(options.cores, ParseCores(flags.cores));
  }
  const Interrupt interrupt;
  return RunWorker(options, interrupt.token());
}

// A file that a daemon serves stands for that daemon.
absl::StatusOr<Store> ChooseLiveStore(const StoreFlags& flags) {
  WHET_ASSIGN_OR_RETURN(Store store, ChooseStore(flags));
  if (!store.server.empty()) return store;
  std::string address = WriterLock::Advertised(store.db);
  return address.empty() ? store : Store{.server = std::move(address)};
}

absl::StatusOr<v1::StatusResponse> FetchStatus(const Store& store) {
  if (!store.server.empty()) return JobClient(store.server).GetStatus();
  WHET_ASSIGN_OR_RETURN(DatabaseReader reader, DatabaseReader::Open(store.db));
  WHET_ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs, reader.RecentJobs());
  Note(Cat("no daemon serves ", store.db, "; its jobs are shown as last stored"));
  v1::StatusResponse status;
  status.mutable_jobs()->Add(jobs.begin(), jobs.end());
  return status;
}

Json StatusJson(const v1::StatusResponse& status) {
  Json json = {{"workers", Json::array()}, {"jobs", Json::array()}};
  for (const v1::StatusResponse::WorkerStatus& entry : status.workers()) {
    Json worker = {{"name", entry.worker().name()},
                   {"target", entry.worker().machine()},
                   {"trials", entry.trials()}};
    if (entry.job() != 0) worker["job"] = entry.job();
    json["workers"].push_back(std::move(worker));
  }
  for (const v1::Job& job : status.jobs()) json["jobs"].push_back(JobJson(job));
  return json;
}

absl::Status ShowStatus(const JobFlags& flags) {
  WHET_ASSIGN_OR_RETURN(const Store store, ChooseLiveStore(flags.store));
  WHET_ASSIGN_OR_RETURN(const v1::StatusResponse status, FetchStatus(store));
  if (flags.json) {
    PrintJson(StatusJson(status));
    return absl::OkStatus();
  }
  std::vector<std::vector<std::string>> workers = {{"worker", "job", "trials", "target"}};
  for (const v1::StatusResponse::WorkerStatus& entry : status.workers()) {
    workers.push_back({Printable(entry.worker().name()), entry.job() == 0 ? "-" : Cat(entry.job()),
                       Cat(entry.trials()), entry.worker().machine()});
  }
  std::vector<std::vector<std::string>> jobs = {{"job", "state", "model", "progress"}};
  for (const v1::Job& job : status.jobs()) {
    jobs.push_back(
        {Cat(job.id()), StateName(job), Printable(job.name()),
         Cat(ProgressLine(job), job.message().empty() ? "" : "; ", Printable(job.message()))});
  }
  if (status.workers().empty()) workers = {{"No workers."}};
  if (status.jobs().empty()) jobs = {{"No jobs."}};
  PrintTable(workers, "lrrl");
  std::puts("");
  PrintTable(jobs, "rlll");
  return absl::OkStatus();
}

enum class JobAction : uint8_t { kWatch, kCancel };

absl::StatusOr<v1::Job> Apply(JobAction action, const Store& store, int64_t id) {
  if (!store.server.empty()) {
    const JobClient client(store.server);
    return action == JobAction::kWatch ? client.Watch(id) : client.Cancel(id);
  }
  WHET_ASSIGN_OR_RETURN(DatabaseReader reader, DatabaseReader::Open(store.db));
  WHET_ASSIGN_OR_RETURN(v1::Job job, reader.FindJob(id));
  if (HasEnded(job)) return job;
  return absl::FailedPreconditionError(
      Cat("no daemon serves ", store.db, ", so job ", id, " is out of reach"));
}

absl::Status ActOnJob(JobAction action, const JobFlags& flags) {
  int64_t id = 0;
  if (!absl::SimpleAtoi(flags.id, &id)) {
    return BadInput("'", flags.id, "' is not the number of a job: see `whet status`");
  }
  WHET_ASSIGN_OR_RETURN(const Store store, ChooseLiveStore(flags.store));
  WHET_ASSIGN_OR_RETURN(const v1::Job job, Apply(action, store, id));
  if (flags.json) PrintJson(JobJson(job));
  if (action == JobAction::kWatch && job.state() != v1::Job::DONE) {
    return absl::AbortedError(OutcomeLine(job));
  }
  if (!flags.json) std::puts(OutcomeLine(job).c_str());
  return absl::OkStatus();
}

void AddJobAction(Command command, JobAction action) {
  const auto flags = std::make_shared<JobFlags>();
  command.Argument("ID", flags->id, "The job's number");
  AddStoreFlags(command, flags->store);
  command.JsonFlag(flags->json);
  command.OnRun([action, flags] { return ActOnJob(action, *flags); });
}

void AddServe(Command command) {
  const auto flags = std::make_shared<ServeFlags>();
  command.Option("--db", "FILE", flags->db,
                 "The database (default: $WHET_DB, or whet/records.db in $XDG_DATA_HOME)");
  command.Option("--listen", "HOST:PORT", flags->listen,
                 Cat("Where to listen; port 0 picks a free one (default: ", kDefaultAddress, ")"));
  command.Flag("--insecure", flags->insecure,
               "Allow an address other than loopback. Calls are not encrypted or authenticated");
  command.OnRun([flags] { return Serve(*flags); });
}

void AddWorker(Command command) {
  const auto flags = std::make_shared<WorkerFlags>();
  command.Option("--server", "HOST:PORT", flags->server, "The daemon (default: $WHET_SERVER)");
  command.Option("--cores", "LIST", flags->cores, "The CPUs to use, as in 0,2-5 (default: all)");
  command.OnRun([flags] { return Work(*flags); });
}

void AddStatus(Command command) {
  const auto flags = std::make_shared<JobFlags>();
  AddStoreFlags(command, flags->store);
  command.JsonFlag(flags->json);
  command.OnRun([flags] { return ShowStatus(*flags); });
}

}  // namespace

void AddFleetCommands(Command whet) {
  AddServe(whet.Add("serve", "Run a daemon that keeps records and hands jobs to workers",
                    {"whet serve --db records.db",
                     "whet serve --db records.db --listen 0.0.0.0:7461 --insecure"}));
  AddWorker(whet.Add(
      "worker", "Compile, check and time schedules for a daemon",
      {"whet worker --server 127.0.0.1:7461", "whet worker --server 127.0.0.1:7461 --cores 4-7"}));
  AddStatus(
      whet.Add("status", "List workers and jobs",
               {"whet status --server 127.0.0.1:7461", "whet status --db records.db --json"}));
  const std::string watch = "whet job watch 3 --server 127.0.0.1:7461";
  const std::string cancel = "whet job cancel 3 --server 127.0.0.1:7461";
  Command job = whet.Add("job", "Watch or cancel a job", {watch, cancel});
  AddJobAction(job.Add("watch", "Show a job's progress until it ends", {watch}), JobAction::kWatch);
  AddJobAction(job.Add("cancel", "End a job, keeping what it has found", {cancel}),
               JobAction::kCancel);
}

}  // namespace whet
