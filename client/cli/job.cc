#include "client/cli/job.h"

#include <cstdio>
#include <memory>

#include "absl/strings/numbers.h"
#include "client/cli/job_client.h"
#include "client/cli/progress.h"
#include "client/cli/store.h"
#include "database/database.h"
#include "database/reader.h"
#include "proto/status.h"

namespace whet {
namespace {

struct JobFlags {
  StoreFlags store;
  std::string id;
  bool json = false;
};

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

}  // namespace

void AddJobCommand(Command whet) {
  const std::string watch = "whet job watch 3 --server 127.0.0.1:7461";
  const std::string cancel = "whet job cancel 3 --server 127.0.0.1:7461";
  Command job = whet.Add("job", "Watch or cancel a job", {watch, cancel});
  AddJobAction(job.Add("watch", "Show a job's progress until it ends", {watch}), JobAction::kWatch);
  AddJobAction(job.Add("cancel", "End a job, keeping what it has found", {cancel}),
               JobAction::kCancel);
}

}  // namespace whet
