#include "tuner/service/admin_contests.h"

#include <map>
#include <set>

#include "compiler/graph/partition.h"
#include "compiler/schedule/schedule.h"
#include "database/admin/import.h"
#include "proto/status.h"
#include "tuner/service/admin_rules.h"

namespace whet {
namespace {

constexpr char kContestsName[] = "imported records";
constexpr int kContestsInAJob = 2000;
// The job ends sooner, once it has timed them all.
constexpr int64_t kMillisecondsForAContest = 60'000;

// A contest that needs a library waits for a worker that has it, and must not hold up the others.
std::vector<v1::JobSpec> ContestJobs(const std::vector<Contest>& contests) {
  std::vector<v1::JobSpec> jobs;
  std::map<std::pair<std::string, std::set<std::string>>, size_t> latest;
  for (const Contest& contest : contests) {
    std::set<std::string> backends = {kGeneratedBackend};
    for (const std::string& rival : contest.rivals) {
      if (const auto schedule = ParseSchedule(rival); schedule.ok()) {
        backends.insert(schedule->backend);
      }
    }
    const auto [entry, is_new] = latest.try_emplace({contest.point.target, backends});
    if (is_new || jobs[entry->second].contests_size() == kContestsInAJob) {
      entry->second = jobs.size();
      v1::JobSpec& job = jobs.emplace_back();
      job.set_name(kContestsName);
      job.set_target(contest.point.target);
      job.set_key_version(kKeyVersion);
      job.mutable_backends()->Add(backends.begin(), backends.end());
    }
    v1::JobSpec& job = jobs[entry->second];
    job.set_time_limit_ms(job.time_limit_ms() + kMillisecondsForAContest);
    v1::JobSpec::Contest& added = *job.add_contests();
    added.set_key(contest.point.key);
    added.set_family(contest.point.family);
    added.mutable_sizes()->insert(contest.point.sizes.begin(), contest.point.sizes.end());
  }
  return jobs;
}

}  // namespace

absl::StatusOr<std::vector<int64_t>> QueueContests(Tuner& tuner, bool anew) {
  std::vector<Contest> contests;
  std::map<int64_t, v1::JobSpec> unfinished;
  WHET_RETURN_IF_ERROR(tuner.EditDatabase([&](Database& database) -> absl::Status {
    WHET_ASSIGN_OR_RETURN(contests, OpenContests(database, CompilerRules()));
    WHET_ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs, database.UnfinishedSummaries());
    for (const v1::Job& job : jobs) {
      if (job.name() != kContestsName) continue;
      // One that cannot be read is the tuner's to fail.
      if (auto spec = database.SpecOf(job.id()); spec.ok()) unfinished[job.id()] = *std::move(spec);
    }
    return absl::OkStatus();
  }));
  std::vector<int64_t> ids;
  for (const auto& [id, spec] : unfinished) {
    if (spec.contests().empty()) continue;
    if (anew) {
      WHET_RETURN_IF_ERROR(tuner.Cancel(id).status());
      continue;
    }
    ids.push_back(id);
    std::set<std::pair<std::string, Sizes>> covered;
    for (const v1::JobSpec::Contest& contest : spec.contests()) {
      covered.emplace(contest.key(), Sizes(contest.sizes().begin(), contest.sizes().end()));
    }
    std::erase_if(contests, [&, &target = spec.target()](const Contest& contest) {
      return contest.point.target == target &&
             covered.contains({contest.point.key, contest.point.sizes});
    });
  }
  for (const v1::JobSpec& spec : ContestJobs(contests)) {
    WHET_ASSIGN_OR_RETURN(const v1::Job job, tuner.Submit(spec));
    ids.push_back(job.id());
  }
  return ids;
}

}  // namespace whet
