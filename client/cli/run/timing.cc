#include "client/cli/run/timing.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <numeric>
#include <set>
#include <span>
#include <tuple>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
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

// The mean microseconds of each step in the middle half of a second's runs. The slowest runs hold
// whatever else the machine did meanwhile, which the records leave out as well.
absl::StatusOr<std::vector<double>> TimeSteps(Session& session, size_t step_count) {
  constexpr size_t kLeastRuns = 5;
  constexpr size_t kMostRuns = 10'000;
  const int64_t end_ns = WhetNanoseconds() + 1'000'000'000;
  std::vector<std::vector<int64_t>> runs_ns;
  while (runs_ns.size() < kLeastRuns ||
         (runs_ns.size() < kMostRuns && WhetNanoseconds() < end_ns)) {
    WHET_RETURN_IF_ERROR(session.Profile(runs_ns.emplace_back(step_count)));
    const absl::Status ran = session.RunAgain();
    WHET_RETURN_IF_ERROR(session.Profile({}));
    WHET_RETURN_IF_ERROR(ran);
  }
  std::ranges::sort(runs_ns, {}, [](const auto& ns) { return std::reduce(ns.begin(), ns.end()); });
  const size_t quarter = runs_ns.size() / 4;
  const auto usual = std::span(runs_ns).subspan(quarter, runs_ns.size() - 2 * quarter);
  std::vector<double> steps_us(step_count);
  for (const std::vector<int64_t>& ns : usual) {
    for (size_t i = 0; i < step_count; ++i) {
      steps_us[i] += static_cast<double>(ns[i]) / 1e3 / static_cast<double>(usual.size());
    }
  }
  return steps_us;
}

// An older library does not have the field.
std::vector<std::string> NodesOf(const whet_step_info& info) {
  const bool has_nodes = info.struct_size >= offsetof(whet_step_info, nodes) + sizeof info.nodes;
  if (!has_nodes || info.nodes == nullptr) return {};
  return absl::StrSplit(info.nodes, '\n', absl::SkipEmpty());
}

// As many as fit a column, and at least one.
std::string FirstNodes(const std::vector<std::string>& nodes) {
  constexpr size_t kWidth = 60;
  constexpr size_t kLongestName = 100;
  std::string text;
  size_t shown = 0;
  for (; shown < nodes.size(); ++shown) {
    const std::string& name = nodes[shown];
    if (shown > 0 && text.size() + name.size() > kWidth) break;
    // Exporters name a node by its path, whose end says the most.
    text += Cat(shown > 0 ? ", " : "", name.size() > kLongestName
                                           ? Cat("...", name.substr(name.size() - kLongestName))
                                           : name);
  }
  if (shown < nodes.size()) text += Cat(" and ", nodes.size() - shown, " more");
  return Legible(text, text.size());
}

// The steps of one workload and implementation, or all steps. Times are of all of them in one run.
struct ProfileRow {
  void Add(const whet_step_info& step, double step_us) {
    ++steps;
    mean_us += step_us;
    if (step_us == 0) return;  // It is in a branch that was not taken.
    recorded_us += step.recorded_us;
    // Control and opaque routines are never tuned.
    if (step.recorded_us == 0 && std::string_view(step.backend) != "runtime") ++unrecorded_steps;
  }

  // Adds the first `most` of the step's nodes, apart from those that the row has.
  void AddNodes(const ProfileRow& step, size_t most) {
    for (const std::string& node : std::span(step.nodes).first(std::min(most, step.nodes.size()))) {
      if (distinct_nodes.insert(node).second) nodes.push_back(node);
    }
  }

  // A sum that lacks some of its terms would pass for a prediction.
  bool is_recorded() const { return recorded_us > 0 && unrecorded_steps == 0; }

  Json ToJson() const {
    Json json = {{"label", info.label},
                 {"backend", info.backend},
                 {"implementation", info.implementation},
                 {"nodes", nodes},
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
            is_recorded() ? absl::StrFormat("%.2f", mean_us / recorded_us) : "",
            FirstNodes(nodes)};
  }

  whet_step_info info;
  int steps = 0;
  int unrecorded_steps = 0;
  double mean_us = 0;
  double recorded_us = 0;
  std::vector<std::string> nodes;
  std::set<std::string> distinct_nodes;
};

// The slowest first.
std::vector<ProfileRow> ByWorkload(const std::vector<ProfileRow>& steps) {
  std::vector<ProfileRow> rows;
  std::map<std::tuple<int32_t, std::string_view>, size_t> positions;
  const auto row_of = [&](const whet_step_info& info) -> ProfileRow& {
    const auto [found, is_new] =
        positions.try_emplace({info.workload, info.implementation}, rows.size());
    if (is_new) rows.push_back({info});
    return rows[found->second];
  };
  // A step's first node is its main one, so those lead the row's list.
  for (const ProfileRow& step : steps) {
    ProfileRow& row = row_of(step.info);
    row.Add(step.info, step.mean_us);
    row.AddNodes(step, 1);
  }
  for (const ProfileRow& step : steps) row_of(step.info).AddNodes(step, SIZE_MAX);
  std::ranges::stable_sort(rows, std::greater(), &ProfileRow::mean_us);
  return rows;
}

}  // namespace

absl::Status ReportLatency(Session& session, int threads, bool print, Json& report) {
  WHET_RETURN_IF_ERROR(WarmUp(session));
  WHET_ASSIGN_OR_RETURN(const std::vector<double> times, TimeRuns(session, 1, 5));
  const double median = times[times.size() / 2];
  const double p99 = times[times.size() * 99 / 100];
  report.update(
      {{"runs", times.size()}, {"median_us", median}, {"min_us", times[0]}, {"p99_us", p99}});
  if (!print) return absl::OkStatus();
  PrintLine("median ", FormatMicroseconds(median), ", fastest ", FormatMicroseconds(times[0]),
            ", 99th percentile ", FormatMicroseconds(p99), " (", Counted(std::ssize(times), "run"),
            " on ", Counted(threads, "thread"), ")");
  return absl::OkStatus();
}

absl::Status ReportProfile(Session& session, const whet_descriptor& descriptor, bool print,
                           Json& report) {
  WHET_RETURN_IF_ERROR(WarmUp(session));
  WHET_ASSIGN_OR_RETURN(const std::vector<double> steps_us,
                        TimeSteps(session, descriptor.step_count));

  ProfileRow total{{.label = "total", .backend = "", .implementation = ""}};
  std::vector<ProfileRow> steps;
  report["steps"] = Json::array();
  for (size_t i = 0; i < steps_us.size(); ++i) {
    WHET_ASSIGN_OR_RETURN(const whet_step_info info, session.DescribeStep(i));
    ProfileRow& step = steps.emplace_back(ProfileRow{info});
    for (ProfileRow* row : {&step, &total}) row->Add(info, steps_us[i]);
    step.nodes = NodesOf(info);
    report["steps"].push_back(step.ToJson());
  }

  std::vector<std::vector<std::string>> rows = {{"workload", "backend", "implementation", "steps",
                                                 "in the run", "share", "recorded", "ratio",
                                                 "nodes"}};
  report["workloads"] = Json::array();
  for (const ProfileRow& workload : ByWorkload(steps)) {
    report["workloads"].push_back(workload.ToJson());
    report["workloads"].back()["count"] = workload.steps;
    rows.push_back(workload.Cells(total.mean_us));
  }
  rows.push_back(total.Cells(total.mean_us));
  report["total_us"] = total.mean_us;
  if (total.is_recorded()) report["recorded_us"] = total.recorded_us;
  if (print) PrintTable(rows, "lllrrrrrl");
  return absl::OkStatus();
}

}  // namespace whet
