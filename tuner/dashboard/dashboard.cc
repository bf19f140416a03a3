#include "tuner/dashboard/dashboard.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "compiler/ir/text/text.h"
#include "compiler/schedule/space/space.h"
#include "database/browse.h"
#include "database/columns.h"
#include "database/planning/stored.h"
#include "proto/status.h"
#include "tuner/dashboard/assets.h"
#include "tuner/dashboard/loop_nest.h"

namespace whet {
namespace {

using nlohmann::json;
using Query = std::map<std::string, std::string>;

constexpr int kLargestPage = 100;
constexpr int kRecordsOfAPoint = 16;
constexpr size_t kLongestSearch = 2000;

json JobView(const v1::Job& job) {
  json milestones = json::array();
  for (const v1::Job::Milestone& milestone : job.milestones()) {
    milestones.push_back({{"elapsed_ms", milestone.elapsed_ms()},
                          {"trials", milestone.trials()},
                          {"best_us", milestone.best_us()}});
  }
  return {{"id", job.id()},
          {"name", job.name()},
          {"target", job.target()},
          {"backends", job.backends()},
          {"state", absl::AsciiStrToLower(v1::Job::State_Name(job.state()))},
          {"message", job.message()},
          {"priority", job.priority()},
          {"trials", job.trials()},
          {"failed_trials", job.failed_trials()},
          {"trial_limit", job.trial_limit()},
          {"elapsed_ms", job.elapsed_ms()},
          {"time_limit_ms", job.time_limit_ms()},
          {"points", job.points()},
          {"points_with_record", job.points_with_record()},
          {"default_us", job.default_us()},
          {"best_us", job.best_us()},
          {"measured_us", job.measured_us()},
          {"milestones", std::move(milestones)}};
}

json WorkerView(const v1::StatusResponse::WorkerStatus& entry) {
  const v1::Worker& worker = entry.worker();
  return {{"name", worker.name()},
          {"machine", worker.machine()},
          {"libraries", std::map<std::string, std::string>(worker.libraries().begin(),
                                                           worker.libraries().end())},
          {"job", entry.job()},
          {"trials", entry.trials()},
          {"measuring_ms", entry.measuring_ms()},
          {"set_aside", entry.set_aside()}};
}

json StatusView(const v1::StatusResponse& status) {
  json view = {{"paused", status.paused()}, {"jobs", json::array()}, {"workers", json::array()}};
  for (const v1::Job& job : status.jobs()) view["jobs"].push_back(JobView(job));
  for (const auto& worker : status.workers()) view["workers"].push_back(WorkerView(worker));
  return view;
}

Sizes SizesOf(const v1::Record& record) { return {record.sizes().begin(), record.sizes().end()}; }

json RecordView(const v1::Record& record) {
  return {{"trial", record.trial()},
          {"sizes", SizesText(SizesOf(record))},
          {"target", record.target()},
          {"backend", record.backend()},
          {"implementation", record.implementation()},
          {"weight_layout", record.weight_layout()},
          {"cost_us", record.cost_us()},
          {"default_us", record.default_cost_us()},
          {"stale", record.generator_version() < kGeneratorVersion}};
}

// 0 if the query does not have it.
absl::StatusOr<int64_t> NumberIn(const Query& query, const std::string& name) {
  int64_t number = 0;
  if (!query.contains(name)) return number;
  if (absl::SimpleAtoi(query.at(name), &number) && number >= 0) return number;
  return BadInput(name, " must be a whole number");
}

absl::StatusOr<json> SearchView(const std::string& database, const Query& query) {
  BrowseQuery search{.words = query.contains("q") ? query.at("q") : ""};
  if (search.words.size() > kLongestSearch) return BadInput("the search is too long");
  WHET_ASSIGN_OR_RETURN(search.before, NumberIn(query, "before"));
  WHET_ASSIGN_OR_RETURN(const int64_t count, NumberIn(query, "count"));
  if (count > 0) search.page_size = static_cast<int>(std::min<int64_t>(count, kLargestPage));
  WHET_ASSIGN_OR_RETURN(const BrowsePage page, BrowsePoints(database, search));
  json view = {{"points", json::array()}, {"next", page.next}, {"newest", page.newest}};
  for (const BrowsedPoint& point : page.points) {
    json& entry = view["points"].emplace_back(RecordView(point.best));
    entry["id"] = point.id;
    entry["label"] = point.label;
    const absl::StatusOr<Program> workload = ParseProgram(point.best.key());
    entry["signature"] = workload.ok() ? SignatureText(*workload) : "";
  }
  return view;
}

// A record may be imported, or from another version of Whet, so its workload is verified.
absl::StatusOr<Program> CheckedWorkload(const v1::Record& record) {
  WHET_ASSIGN_OR_RETURN(Program workload, ParseProgram(record.key()));
  WHET_RETURN_IF_ERROR(VerifyWorkloadAt(workload, SizesOf(record)));
  return workload;
}

absl::StatusOr<std::string> LoopNestOf(const absl::StatusOr<Program>& workload,
                                       const v1::Record& record) {
  WHET_RETURN_IF_ERROR(workload.status());
  WHET_ASSIGN_OR_RETURN(const Schedule schedule, ParseSchedule(record.schedule()));
  WHET_ASSIGN_OR_RETURN(const Target target, ParseTarget(record.target()));
  if (schedule.IsGenerated()) {
    WHET_RETURN_IF_ERROR(Space(*workload, SizesOf(record), target).Check(schedule));
  }
  return LoopNestText(*workload, schedule, target);
}

absl::StatusOr<json> PointView(const std::string& database, const Query& query) {
  WHET_ASSIGN_OR_RETURN(const int64_t id, NumberIn(query, "id"));
  WHET_ASSIGN_OR_RETURN(const int64_t chosen, NumberIn(query, "trial"));
  WHET_ASSIGN_OR_RETURN(const std::vector<v1::Record> records,
                        RecordsOfPoint(database, id, kRecordsOfAPoint));
  const auto named = std::ranges::find(records, chosen, &v1::Record::trial);
  const v1::Record& shown = named == records.end() ? records.front() : *named;
  const absl::StatusOr<Program> workload = CheckedWorkload(shown);
  json view = {{"key", shown.key()}, {"shown", shown.trial()}, {"records", json::array()}};
  view["operations"] = workload.ok() ? CountOperations(*workload, SizesOf(shown)) : 0;
  if (const absl::StatusOr<std::string> loops = LoopNestOf(workload, shown); loops.ok()) {
    view["loop_nest"] = *loops;
  } else {
    view["problem"] = std::string(loops.status().message());
  }
  for (const v1::Record& record : records) {
    json& entry = view["records"].emplace_back(RecordView(record));
    entry["schedule"] = record.schedule();
    entry["machine"] = record.machine();
    entry["library_version"] = record.library_version();
    entry["measured_unix_ms"] = record.measured_unix_ms();
  }
  return view;
}

// Bytes that are not UTF-8 are replaced.
absl::StatusOr<Page> JsonPage(const absl::StatusOr<json>& view) {
  WHET_RETURN_IF_ERROR(view.status());
  return Page{"application/json", view->dump(-1, ' ', false, json::error_handler_t::replace)};
}

absl::StatusOr<Page> AssetPage(const std::string& path) {
  const std::string name = path == "/" ? "index.html" : path.substr(path.empty() ? 0 : 1);
  const std::string_view body = DashboardAsset(name);
  for (const auto& [ending, type] : {std::pair{".html", "text/html"},
                                     {".css", "text/css"},
                                     {".js", "text/javascript"},
                                     {".svg", "image/svg+xml"}}) {
    if (!body.empty() && name.ends_with(ending)) {
      return Page{Cat(type, "; charset=utf-8"), std::string(body)};
    }
  }
  return absl::NotFoundError("there is no such page");
}

}  // namespace

absl::StatusOr<Page> DashboardPage(
    const std::string& database, const std::function<absl::StatusOr<v1::StatusResponse>()>& status,
    const std::string& path, const std::map<std::string, std::string>& query) {
  if (path == "/api/records") return JsonPage(SearchView(database, query));
  if (path == "/api/point") return JsonPage(PointView(database, query));
  if (path != "/api/status") return AssetPage(path);
  WHET_ASSIGN_OR_RETURN(const v1::StatusResponse now, status());
  return JsonPage(StatusView(now));
}

}  // namespace whet
