#include "client/cli/run_timing.h"

#include <algorithm>
#include <cstdio>

#include "absl/strings/str_format.h"
#include "compiler/runtime/pool.h"
#include "proto/status.h"

namespace whet {
namespace {

// The microseconds of each run, sorted, from at least `least_runs` runs over at least `seconds`.
absl::StatusOr<std::vector<double>> TimeRuns(Session& session, double seconds, size_t least_runs) {
  constexpr size_t kMostRuns = 100'000;
  std::vector<double> times;
  for (double total = 0;
       times.size() < least_runs || (total < seconds * 1e6 && times.size() < kMostRuns);) {
    const int64_t start = WhetNanoseconds();
    WHET_RETURN_IF_ERROR(session.RunAgain());
    total += times.emplace_back(static_cast<double>(WhetNanoseconds() - start) / 1e3);
  }
  std::ranges::sort(times);
  return times;
}

absl::Status WarmUp(Session& session) { return TimeRuns(session, 0.2, 1).status(); }

// The steps of one workload and implementation, or all steps. Times are of all of them in one run.
struct ProfileRow {
  void Add(double step_us, double step_recorded_us) {
    ++steps;
    mean_us += step_us;
    recorded_us += step_recorded_us;
    if (step_recorded_us == 0) ++unrecorded_steps;
  }

  // A sum that lacks some of its terms would pass for a prediction.
  bool is_recorded() const { return steps > 0 && unrecorded_steps == 0; }

  Json ToJson() const {
    Json json = {{"label", info.label},
                 {"backend", info.backend},
                 {"implementation", info.implementation},
                 {"mean_us", mean_us}};
    if (is_recorded()) json["recorded_us"] = recorded_us;
    return json;
  }

  std::vector<std::string> Cells(double total_us) const {
    return {info.label,
            info.backend,
            info.implementation,
            Cat(steps),
            FormatMicroseconds(mean_us),
            absl::StrFormat("%.1f%%", total_us > 0 ? 100 * mean_us / total_us : 0),
            is_recorded() ? FormatMicroseconds(recorded_us) : "-",
            is_recorded() ? absl::StrFormat("%.2f", mean_us / recorded_us) : ""};
  }

  whet_step_info info;
  int steps = 0;
  int unrecorded_steps = 0;
  double mean_us = 0;
  double recorded_us = 0;
};

}  // namespace

absl::Status ReportLatency(Session& session, int threads, bool print, Json& report) {
  WHET_RETURN_IF_ERROR(WarmUp(session));
  WHET_ASSIGN_OR_RETURN(const std::vector<double> times, TimeRuns(session, 1, 5));
  const double median = times[times.size() / 2];
  const double p99 = times[times.size() * 99 / 100];
  report.update(
      {{"runs", times.size()}, {"median_us", median}, {"min_us", times[0]}, {"p99_us", p99}});
  if (!print) return absl::OkStatus();
  std::puts(Cat("median ", FormatMicroseconds(median), ", fastest ", FormatMicroseconds(times[0]),
                ", 99th percentile ", FormatMicroseconds(p99), " (",
                Counted(std::ssize(times), "run"), " on ", Counted(threads, "thread"), ")")
                .c_str());
  return absl::OkStatus();
}

absl::Status ReportProfile(Session& session, const whet_descriptor& descriptor, bool print,
                           Json& report) {
  WHET_RETURN_IF_ERROR(WarmUp(session));
  std::vector<int64_t> step_ns(descriptor.step_count);
  WHET_RETURN_IF_ERROR(session.Profile(step_ns));
  const absl::StatusOr<std::vector<double>> times = TimeRuns(session, 1, 5);
  WHET_RETURN_IF_ERROR(session.Profile({}));
  WHET_RETURN_IF_ERROR(times.status());

  ProfileRow total{{.label = "total", .backend = "", .implementation = ""}};
  std::vector<ProfileRow> workloads;
  report["steps"] = Json::array();
  for (size_t i = 0; i < step_ns.size(); ++i) {
    WHET_ASSIGN_OR_RETURN(const whet_step_info info, session.DescribeStep(i));
    auto workload = std::ranges::find_if(workloads, [&](const ProfileRow& row) {
      return row.info.workload == info.workload &&
             std::string_view(row.info.implementation) == info.implementation;
    });
    if (workload == workloads.end()) workload = workloads.insert(workload, {info});
    ProfileRow step{info};
    const double us = static_cast<double>(step_ns[i]) / 1e3 / static_cast<double>(times->size());
    for (ProfileRow* row : {&step, &*workload, &total}) row->Add(us, info.recorded_us);
    report["steps"].push_back(step.ToJson());
  }

  std::vector<std::vector<std::string>> rows = {{"workload", "backend", "implementation", "steps",
                                                 "in the run", "share", "recorded", "ratio"}};
  report["workloads"] = Json::array();
  for (const ProfileRow& workload : workloads) {
    report["workloads"].push_back(workload.ToJson());
    report["workloads"].back()["count"] = workload.steps;
    rows.push_back(workload.Cells(total.mean_us));
  }
  rows.push_back(total.Cells(total.mean_us));
  report["total_us"] = total.mean_us;
  if (total.is_recorded()) report["recorded_us"] = total.recorded_us;
  if (print) PrintTable(rows, "lllrrrrr");
  return absl::OkStatus();
}

}  // namespace whet
