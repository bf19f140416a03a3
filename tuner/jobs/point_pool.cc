#include "tuner/jobs/point_pool.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "compiler/schedule/device.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr size_t kMostSeeds = 4;
// Beyond this many, a target's cost model is kept only while a job uses it.
constexpr size_t kMostIdleModels = 8;

// Seeds the search with the nearest records, the cheapest first. The nearest of all are the point's
// own records from an older code generator.
void Seed(Point& point, const v1::LookupResponse& similar) {
  const PointKey& key = point.key();
  std::vector<std::pair<int, const v1::Record*>> ranking;
  for (const v1::Record& record : similar.records()) {
    if (record.key() != key.key && (key.family.empty() || record.family() != key.family)) continue;
    const bool same_sizes = Sizes(record.sizes().begin(), record.sizes().end()) == key.sizes;
    const int distance =
        4 * (record.target() != key.target) + 2 * (record.key() != key.key) + !same_sizes;
    if (distance > 0 || record.generator_version() != key.generator_version) {
      ranking.emplace_back(distance, &record);
    }
  }
  std::ranges::stable_sort(ranking, {}, [](const auto& entry) {
    return std::pair(entry.first, entry.second->cost_us());
  });
  ranking.resize(std::min(ranking.size(), kMostSeeds));
  for (const auto& [distance, record] : ranking) {
    const absl::StatusOr<Schedule> schedule = ParseSchedule(record->schedule());
    if (schedule.ok()) point.search().AddSeed(*schedule);
  }
}

const Workload& WorkloadAt(const ParsedJob& parsed, int position) {
  return parsed.alternatives.workloads[parsed.alternatives.points[position].workload];
}

Space SpaceOf(const ParsedJob& parsed, int position) {
  const Workload& workload = WorkloadAt(parsed, position);
  return {workload.program, parsed.alternatives.points[position].sizes, parsed.target,
          workload.without};
}

// Siblings give their examples to the cost model under different groups.
int64_t GroupOf(int64_t id, const Without& without) {
  if (without.empty()) return id;
  return static_cast<int64_t>(FingerprintOf(Cat(id, " ", absl::StrJoin(without, ","))));
}

}  // namespace

std::shared_ptr<Point::SiblingState> PointPool::SiblingStateOf(int64_t id) const {
  for (auto entry = points_.lower_bound({id, {}});
       entry != points_.end() && entry->first.first == id; ++entry) {
    if (const std::shared_ptr<Point> sibling = entry->second.lock()) return sibling->siblings();
  }
  return std::make_shared<Point::SiblingState>();
}

std::shared_ptr<CostModel> PointPool::ModelFor(const Target& target) {
  std::shared_ptr<CostModel>& slot = models_[WithoutGpu(target).ToString()];
  if (slot == nullptr) slot = std::make_shared<CostModel>();
  std::shared_ptr<CostModel> model = slot;
  if (models_.size() > kMostIdleModels) {
    std::erase_if(models_, [](const auto& entry) { return entry.second.use_count() == 1; });
  }
  return model;
}

absl::StatusOr<std::vector<std::shared_ptr<Point>>> PointPool::Open(
    const ParsedJob& parsed, std::span<const int> positions) {
  WHET_RETURN_IF_ERROR(Refresh());
  std::vector<PointKey> keys;
  v1::LookupRequest request;
  request.set_key_version(parsed.alternatives.key_version);
  request.set_target(parsed.target.ToString());
  for (const int position : positions) {
    keys.push_back(parsed.KeyOf(position));
    v1::LookupRequest::Query* query = request.add_queries();
    query->set_key(keys.back().key);
    query->set_family(keys.back().family);
  }
  WHET_ASSIGN_OR_RETURN(const std::vector<PointHistory> histories, database_.OpenPoints(keys));
  WHET_ASSIGN_OR_RETURN(const v1::LookupResponse similar, reader_.Lookup(request));
  const std::shared_ptr<CostModel> model = ModelFor(parsed.target);

  std::erase_if(points_, [](const auto& entry) { return entry.second.expired(); });
  std::vector<std::shared_ptr<Point>> points;
  for (size_t i = 0; i < keys.size(); ++i) {
    const PointHistory& history = histories[i];
    const int position = positions[i];
    const Without& without = WorkloadAt(parsed, position).without;
    std::weak_ptr<Point>& held = points_[{history.id, without}];
    std::shared_ptr<Point> point = held.lock();
    if (point == nullptr) {
      point = std::make_shared<Point>(
          keys[i], Search(SpaceOf(parsed, position), model, GroupOf(history.id, without)),
          !without.empty(), SiblingStateOf(history.id), history);
      Seed(*point, similar);
      held = point;
    }
    point->AddRivals(history.rivals);
    point->ClearFault();
    points.push_back(std::move(point));
  }
  return points;
}

void PointPool::SetWaitingWorkers(int count) {
  for (const auto& [name, held] : points_) {
    if (const std::shared_ptr<Point> point = held.lock()) point->search().SetWaitingWorkers(count);
  }
}

void PointPool::NoteEdit() {
  for (const auto& [name, held] : points_) {
    const std::shared_ptr<Point> point = held.lock();
    if (point != nullptr && point->trials() == 0) outdated_.insert(name);
  }
}

absl::Status PointPool::Refresh() {
  for (const auto& [name, held] : points_) {
    const std::shared_ptr<Point> point = held.lock();
    if (point == nullptr || point->is_confirming()) continue;
    if (!point->needs_reload() && !outdated_.contains(name)) continue;
    WHET_ASSIGN_OR_RETURN(const auto histories, database_.OpenPoints({point->key()}));
    point->Load(histories[0]);
    outdated_.erase(name);
  }
  return absl::OkStatus();
}

}  // namespace whet
