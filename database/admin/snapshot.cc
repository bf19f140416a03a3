#include "database/admin/snapshot.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "database/ancestry.h"
#include "database/columns.h"
#include "database/lookup.h"
#include "database/mixes.h"
#include "database/reader.h"
#include "database/rows.h"
#include "proto/status.h"

namespace whet {
namespace {

using Ids = std::set<int64_t>;

// Copies the rows that some lookups need. They keep their ids, which break ties between records.
class SubsetCopier {
 public:
  SubsetCopier(Sqlite& source, Sqlite& subset, Stemmer stem)
      : source_(source), subset_(subset), stem_(stem), ancestry_(source, stem) {}

  absl::Status CopyFor(const v1::ExportRequest& request) {
    for (v1::LookupRequest build : request.builds()) {
      // This key has no plan, so the answer has every earlier plan that a build may take.
      if (build.plan_key().empty()) build.set_plan_key(Cat(build.key_version(), ":"));
      WHET_RETURN_IF_ERROR(KeepAnswer(build));
      WHET_ASSIGN_OR_RETURN(const std::set<std::string> targets, TargetsWithAnswers(build));
      for (const std::string& target : targets) {
        if (!request.machine().empty() && !target.starts_with(request.machine() + ",threads=")) {
          continue;
        }
        const std::string cpu = target.substr(0, target.find(",gpu="));
        if (request.threads() != 0 && !cpu.ends_with(Cat(",threads=", request.threads()))) {
          continue;
        }
        build.set_target(target);
        WHET_RETURN_IF_ERROR(KeepAnswer(build));
      }
    }
    WHET_RETURN_IF_ERROR(KeepTombstones(request));
    return CopyRows();
  }

 private:
  // On any other target, the answer is made of records from these.
  absl::StatusOr<std::set<std::string>> TargetsWithAnswers(const v1::LookupRequest& build) {
    std::set<std::string> targets;
    const auto add = [&](const Sqlite::Row& row) { targets.insert(row.Text(0)); };
    WHET_RETURN_IF_ERROR(
        source_.Run("SELECT target FROM plans WHERE key = ?", {build.plan_key()}, add));
    WHET_RETURN_IF_ERROR(
        source_.Run("SELECT target FROM mixes WHERE model = ?", {build.model_key()}, add));
    std::set<std::string> families;
    for (const v1::LookupRequest::Query& query : build.queries()) {
      families.insert(query.family());
      WHET_ASSIGN_OR_RETURN(const std::vector<StoredWorkload> workloads,
                            ancestry_.WorkloadsFor(query.key(), build.key_version()));
      for (const StoredWorkload& workload : workloads) {
        WHET_RETURN_IF_ERROR(
            source_.Run("SELECT target FROM points WHERE workload = ?", {workload.id}, add));
      }
    }
    WHET_ASSIGN_OR_RETURN(const std::vector<int> versions,
                          ancestry_.VersionsUpTo(build.key_version()));
    for (const int version : versions) {
      for (const std::string& family : families) {
        WHET_RETURN_IF_ERROR(source_.Run(
            "SELECT DISTINCT target FROM lookup_index WHERE key_version = ? AND family = ?",
            {version, family}, add));
      }
    }
    return targets;
  }

  absl::Status KeepAnswer(const v1::LookupRequest& build) {
    WHET_ASSIGN_OR_RETURN(const v1::LookupResponse answer, FindRecords(source_, build, stem_));
    for (const v1::Record& record : answer.records()) trials_.insert(record.trial());
    for (const v1::Record& record : answer.refuted()) trials_.insert(record.trial());
    WHET_RETURN_IF_ERROR(KeepStaleRivals(answer));
    for (const v1::Plan& plan : answer.earlier_plans()) {
      WHET_RETURN_IF_ERROR(KeepPlan(plan));
      earlier_plans_targets_.insert(plan.target());
    }
    for (const v1::Mix& mix : answer.mixes()) {
      if (mix.has_plan()) WHET_RETURN_IF_ERROR(KeepPlan(mix.plan()));
    }
    WHET_RETURN_IF_ERROR(CopyMixes(source_, {build.model_key(), build.target()}, subset_));
    return answer.has_plan() ? KeepPlan(answer.plan()) : absl::OkStatus();
  }

  // Where an answer has records of several code generators at one size, the lookup chose and
  // rescaled them by those points' rivals and confirmed trials. So all of these are kept.
  absl::Status KeepStaleRivals(const v1::LookupResponse& answer) {
    using Place = std::tuple<std::string_view, std::string_view, std::string>;
    std::map<Place, std::map<int64_t, int>> generators_by_trial;
    for (const v1::Record& record : answer.records()) {
      const Place place(record.key(), record.target(),
                        SizesText({record.sizes().begin(), record.sizes().end()}));
      generators_by_trial[place][record.trial()] = record.generator_version();
    }
    for (const auto& [place, generators] : generators_by_trial) {
      const auto same = [first = generators.begin()->second](auto& g) { return g.second == first; };
      if (std::ranges::all_of(generators, same)) continue;
      for (const auto& [trial, generator] : generators) {
        WHET_RETURN_IF_ERROR(source_.Run(
            "SELECT point, b.trial FROM confirmed AS a JOIN confirmed AS b USING (point) "
            "WHERE a.trial = ?",
            {trial}, [&](const Sqlite::Row& row) {
              points_with_rivals_.insert(row.Integer(0));
              trials_.insert(row.Integer(1));
            }));
      }
    }
    return absl::OkStatus();
  }

  absl::Status KeepPlan(const v1::Plan& plan) {
    for (const v1::Record& record : plan.records()) trials_.insert(record.trial());
    WHET_ASSIGN_OR_RETURN(const int64_t trial, StoredPlanTrial(source_, plan.key(), plan.target()));
    plan_trials_.insert(trial);
    return absl::OkStatus();
  }

  // A build that takes no earlier plan from the source must take none from the subset.
  absl::Status KeepTombstones(const v1::ExportRequest& request) {
    for (const std::string& target : earlier_plans_targets_) {
      for (const v1::LookupRequest& build : request.builds()) {
        WHET_RETURN_IF_ERROR(source_.Run(
            "SELECT id FROM plan_rounds WHERE key = ? AND target = ? ORDER BY id LIMIT 1",
            {build.plan_key(), target},
            [&](const Sqlite::Row& row) { plan_rounds_.insert(row.Integer(0)); }));
      }
    }
    return absl::OkStatus();
  }

  // Adds to `parents` what `column` holds in the rows `ids` of `table`.
  absl::Status Follow(const char* table, const Ids& ids, const char* column, Ids& parents) {
    const std::string sql = Cat("SELECT ", column, " FROM ", table, " WHERE id = ?");
    for (const int64_t id : ids) {
      WHET_ASSIGN_OR_RETURN(const int64_t parent, source_.Integer(sql, {id}));
      parents.insert(parent);
    }
    return absl::OkStatus();
  }

  // Copies the rows of `table` that have one of `ids` in `column`. They belong to no job.
  absl::Status Copy(const char* table, const char* column, const Ids& ids) {
    std::string columns;
    std::string parameters;
    WHET_RETURN_IF_ERROR(
        subset_.Run("SELECT group_concat(name), group_concat('?') FROM pragma_table_info(?) "
                    "WHERE name != 'job'",
                    {table}, [&](const Sqlite::Row& row) {
                      columns = row.Text(0);
                      parameters = row.Text(1);
                    }));
    const std::string select = Cat("SELECT ", columns, " FROM ", table, " WHERE ", column, " = ?");
    const std::string insert =
        Cat("INSERT INTO ", table, "(", columns, ") VALUES (", parameters, ")");
    for (const int64_t id : ids) {
      WHET_RETURN_IF_ERROR(source_.ForEach(select, {id}, [&](const Sqlite::Row& row) {
        return subset_.Insert(insert, {}, row, 0).status();
      }));
    }
    return absl::OkStatus();
  }

  absl::Status CopyRows() {
    Ids rounds;
    Ids workers;
    Ids points;
    Ids workloads;
    WHET_RETURN_IF_ERROR(Follow("trials", trials_, "round", rounds));
    WHET_RETURN_IF_ERROR(Follow("plan_trials", plan_trials_, "round", plan_rounds_));
    WHET_RETURN_IF_ERROR(Follow("rounds", rounds, "worker", workers));
    WHET_RETURN_IF_ERROR(Follow("plan_rounds", plan_rounds_, "worker", workers));
    WHET_RETURN_IF_ERROR(Follow("rounds", rounds, "point", points));
    WHET_RETURN_IF_ERROR(Follow("points", points, "workload", workloads));

    WHET_RETURN_IF_ERROR(Copy("workers", "id", workers));
    WHET_RETURN_IF_ERROR(Copy("workloads", "id", workloads));
    WHET_RETURN_IF_ERROR(Copy("points", "id", points));
    WHET_RETURN_IF_ERROR(Copy("rounds", "id", rounds));
    WHET_RETURN_IF_ERROR(Copy("trials", "id", trials_));
    WHET_RETURN_IF_ERROR(Copy("confirmed", "trial", trials_));
    WHET_RETURN_IF_ERROR(Copy("refuted", "trial", trials_));
    WHET_RETURN_IF_ERROR(Copy("rivals", "point", points_with_rivals_));
    WHET_RETURN_IF_ERROR(Copy("plan_rounds", "id", plan_rounds_));
    WHET_RETURN_IF_ERROR(Copy("plan_trials", "id", plan_trials_));
    WHET_RETURN_IF_ERROR(Copy("plan_records", "trial", plan_trials_));
    return Copy("plans", "trial", plan_trials_);
  }

  Sqlite& source_;
  Sqlite& subset_;
  const Stemmer stem_;
  Ancestry ancestry_;
  Ids trials_;
  Ids points_with_rivals_;
  Ids plan_trials_;
  Ids plan_rounds_;
  std::set<std::string> earlier_plans_targets_;
};

absl::StatusOr<std::unique_ptr<Sqlite>> OpenExported(const std::string& source,
                                                     const v1::ExportRequest& request,
                                                     Stemmer stem) {
  WHET_ASSIGN_OR_RETURN(std::unique_ptr<Sqlite> whole, OpenExisting(source));
  if (request.builds().empty()) return whole;
  WHET_ASSIGN_OR_RETURN(std::unique_ptr<Sqlite> subset, Sqlite::OpenInMemory(source));
  // Each table and index takes at least a page, and in a small file that is most of the size.
  WHET_RETURN_IF_ERROR(subset->Script("PRAGMA page_size = 1024"));
  WHET_RETURN_IF_ERROR(Migrate(*subset, Migrations()));
  WHET_RETURN_IF_ERROR(whole->Transaction([&] {
    return subset->Transaction(
        [&] { return SubsetCopier(*whole, *subset, stem).CopyFor(request); });
  }));
  return subset;
}

}  // namespace

absl::Status WriteSnapshot(const std::string& source, const v1::ExportRequest& request,
                           Stemmer stem, const std::string& path) {
  WHET_ASSIGN_OR_RETURN(const auto exported, OpenExported(source, request, stem));
  return exported->WriteTo(path);
}

absl::Status StreamSnapshot(const std::string& source, const v1::ExportRequest& request,
                            Stemmer stem, std::ostream& out) {
  WHET_ASSIGN_OR_RETURN(const auto exported, OpenExported(source, request, stem));
  return exported->WriteTo(out);
}

}  // namespace whet
