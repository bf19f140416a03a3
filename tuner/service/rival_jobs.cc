#include "tuner/service/rival_jobs.h"

#include <map>
#include <set>

#include "compiler/graph/partition.h"
#include "compiler/schedule/device.h"
#include "compiler/schedule/schedule.h"
#include "database/admin/import.h"
#include "proto/status.h"
#include "tuner/service/admin_rules.h"

namespace whet {
namespace {

constexpr char kRivalJobName[] = "imported records";
constexpr int kMostPointsInAJob = 2000;
// This is only a bound: the job ends once it has timed all its rivals.
constexpr int64_t kMillisecondsForAPoint = 60'000;

// Jobs are split by target and backends, so that a rival that waits for a worker with some library
// does not hold up the others.
std::vector<v1::JobSpec> RivalJobs(const std::vector<RivalPoint>& points) {
  std::vector<v1::JobSpec> jobs;
  std::map<std::pair<std::string, std::set<std::string>>, size_t> latest;
  for (const auto& [point, rivals] : points) {
    std::set<std::string> backends = {kGeneratedBackend};
    for (const std::string& rival : rivals) {
      if (const auto schedule = ParseSchedule(rival); schedule.ok()) {
        backends.insert(LibraryOf(schedule->backend));
      }
    }
    const auto [entry, is_new] = latest.try_emplace({point.target, backends});
    if (is_new || jobs[entry->second].rival_points_size() == kMostPointsInAJob) {
      entry->second = jobs.size();
      v1::JobSpec& job = jobs.emplace_back();
      job.set_name(kRivalJobName);
      job.set_target(point.target);
      job.set_key_version(kKeyVersion);
      job.mutable_backends()->Add(backends.begin(), backends.end());
    }
    v1::JobSpec& job = jobs[entry->second];
    job.set_time_limit_ms(job.time_limit_ms() + kMillisecondsForAPoint);
    v1::JobSpec::RivalPoint& added = *job.add_rival_points();
    added.set_key(point.key);
    added.set_family(point.family);
    added.mutable_sizes()->insert(point.sizes.begin(), point.sizes.end());
  }
  return jobs;
}

}  // namespace

absl::StatusOr<std::vector<int64_t>> QueueRivalJobs(Tuner& tuner, bool replace) {
  std::vector<RivalPoint> points;
  std::map<int64_t, v1::JobSpec> unfinished;
  WHET_RETURN_IF_ERROR(tuner.EditDatabase([&](Database& database) -> absl::Status {
    WHET_ASSIGN_OR_RETURN(points, FindRivalPoints(database, CompilerRules()));
    WHET_ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs, database.UnfinishedSummaries());
    for (const v1::Job& job : jobs) {
      if (job.name() != kRivalJobName) continue;
      // The tuner fails a job whose spec cannot be read, when it loads it.
      if (auto spec = database.SpecOf(job.id()); spec.ok()) unfinished[job.id()] = *std::move(spec);
    }
    return absl::OkStatus();
  }));
  std::vector<int64_t> ids;
  for (const auto& [id, spec] : unfinished) {
    if (spec.rival_points().empty()) continue;
    if (replace) {
      WHET_RETURN_IF_ERROR(tuner.Cancel(id).status());
      continue;
    }
    ids.push_back(id);
    std::set<std::pair<std::string, Sizes>> covered;
    for (const auto& point : spec.rival_points()) {
      covered.emplace(point.key(), Sizes(point.sizes().begin(), point.sizes().end()));
    }
    std::erase_if(points, [&, &target = spec.target()](const RivalPoint& each) {
      return each.point.target == target && covered.contains({each.point.key, each.point.sizes});
    });
  }
  for (const v1::JobSpec& spec : RivalJobs(points)) {
    WHET_ASSIGN_OR_RETURN(const v1::Job job, tuner.Submit(spec));
    ids.push_back(job.id());
  }
  return ids;
}

}  // namespace whet
