#include <map>
#include <memory>

#include "absl/strings/str_join.h"
#include "client/cli/commands.h"
#include "client/cli/flags.h"
#include "client/cli/progress.h"
#include "client/driver/job_client.h"
#include "database/reader.h"

namespace whet {
namespace {

using WorkerStatus = v1::StatusResponse::WorkerStatus;

struct StatusFlags {
  StoreFlags store;
  bool json = false;
};

absl::StatusOr<v1::StatusResponse> FetchStatus(const Store& store) {
  if (!store.server.empty()) return JobClient(store).GetStatus();
  WHET_ASSIGN_OR_RETURN(DatabaseReader reader, DatabaseReader::Open(store.db));
  WHET_ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs, reader.RecentJobs());
  Note(Cat("no daemon serves ", store.db, "; its jobs are shown as last stored"));
  v1::StatusResponse status;
  status.mutable_jobs()->Add(jobs.begin(), jobs.end());
  return status;
}

std::map<std::string, std::string> SortedLibraries(const v1::Worker& worker) {
  return {worker.libraries().begin(), worker.libraries().end()};
}

Json WorkerJson(const WorkerStatus& entry) {
  Json json = {{"name", entry.worker().name()},
               {"target", entry.worker().machine()},
               {"libraries", SortedLibraries(entry.worker())},
               {"trials", entry.trials()},
               {"measuring_seconds", static_cast<double>(entry.measuring_ms()) / 1e3},
               {"waiting_seconds", static_cast<double>(entry.waiting_ms()) / 1e3}};
  for (const std::string& gpu : entry.worker().gpus()) json["gpus"].push_back(gpu);
  if (entry.job() != 0) json["job"] = entry.job();
  if (!entry.set_aside().empty()) json["set_aside"] = entry.set_aside();
  return json;
}

Json StatusJson(const v1::StatusResponse& status) {
  Json json = {{"workers", Json::array()}, {"jobs", Json::array()}};
  for (const WorkerStatus& entry : status.workers()) json["workers"].push_back(WorkerJson(entry));
  for (const v1::Job& job : status.jobs()) json["jobs"].push_back(JobJson(job));
  if (!status.paused().empty()) json["paused"] = status.paused();
  return json;
}

void PrintWorkers(const v1::StatusResponse& status) {
  std::vector<std::vector<std::string>> rows = {{"worker", "job", "trials", "libraries", "target"}};
  for (const WorkerStatus& entry : status.workers()) {
    const std::string libraries =
        absl::StrJoin(SortedLibraries(entry.worker()), ", ", absl::PairFormatter(" "));
    rows.push_back({Printable(entry.worker().name()), entry.job() == 0 ? "-" : Cat(entry.job()),
                    Cat(entry.trials()), libraries.empty() ? "-" : Printable(libraries),
                    Printable(entry.worker().machine())});
  }
  if (status.workers().empty()) rows = {{"No workers."}};
  PrintTable(rows, "lrrll");
  for (const WorkerStatus& entry : status.workers()) {
    for (const std::string& gpu : entry.worker().gpus()) {
      PrintLine(Printable(Cat(entry.worker().name(), " has gpu=", gpu)));
    }
    if (entry.set_aside().empty()) continue;
    PrintLine(Printable(Cat(entry.worker().name(), " is set aside: ", entry.set_aside())));
  }
}

void PrintJobs(const v1::StatusResponse& status) {
  std::vector<std::vector<std::string>> rows = {{"job", "state", "priority", "model", "progress"}};
  for (const v1::Job& job : status.jobs()) {
    rows.push_back(
        {Cat(job.id()), StateName(job), Cat(job.priority()), Printable(job.name()),
         Cat(ProgressLine(job), job.message().empty() ? "" : "; ", Printable(job.message()))});
  }
  if (status.jobs().empty()) rows = {{"No jobs."}};
  PrintTable(rows, "rlrll");
}

absl::Status ShowStatus(const StatusFlags& flags) {
  WHET_ASSIGN_OR_RETURN(const Store store, ChooseLiveStore(flags.store));
  WHET_ASSIGN_OR_RETURN(const v1::StatusResponse status, FetchStatus(store));
  if (flags.json) {
    PrintJson(StatusJson(status));
    return absl::OkStatus();
  }
  if (!status.paused().empty()) {
    PrintLine("Tuning is paused: ", Printable(status.paused()), "\n");
  }
  PrintWorkers(status);
  PrintLine();
  PrintJobs(status);
  return absl::OkStatus();
}

}  // namespace

void AddStatusCommand(Command whet) {
  Command command =
      whet.Add("status", "List workers and jobs",
               {"whet status --server 127.0.0.1:7461", "whet status --db records.db --json"});
  const auto flags = std::make_shared<StatusFlags>();
  AddStoreFlags(command, flags->store);
  command.JsonFlag(flags->json);
  command.OnRun([flags] { return ShowStatus(*flags); });
}

}  // namespace whet
