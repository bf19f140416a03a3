#include "database/planning/stored.h"

#include <algorithm>
#include <map>

#include "compiler/graph/planning/earlier_plan.h"
#include "compiler/ir/verify.h"
#include "proto/status.h"

namespace whet {

StoredPlan StoredPlanOf(const v1::Plan& plan) {
  return {{plan.options().begin(), plan.options().end()}, UsableRecords(plan.records())};
}

v1::LookupRequest RequestFor(const Alternatives& alternatives, const Target& target) {
  std::map<std::string, std::string> families;  // By key.
  for (const Workload& workload : alternatives.workloads) families[workload.key];
  for (const int option : DefaultCover(alternatives)) {
    if (const Workload* workload = alternatives.WorkloadOf(option)) {
      families[workload->key] = workload->family;
    }
  }
  v1::LookupRequest request;
  request.set_key_version(kKeyVersion);
  request.set_target(target.ToString());
  request.set_plan_key(PlanKey(alternatives));
  request.set_model_key(alternatives.model_key);
  for (const auto& [key, family] : families) {
    v1::LookupRequest::Query* query = request.add_queries();
    query->set_key(key);
    query->set_family(family);
  }
  return request;
}

std::vector<Record> UsableRecords(const google::protobuf::RepeatedPtrField<v1::Record>& stored) {
  std::vector<Record> records;
  for (const v1::Record& record : stored) {
    absl::StatusOr<Schedule> schedule = ParseSchedule(record.schedule());
    if (!schedule.ok()) continue;
    records.push_back({.key = record.key(),
                       .family = record.family(),
                       .sizes = Sizes(record.sizes().begin(), record.sizes().end()),
                       .target = record.target(),
                       .schedule = *std::move(schedule),
                       .weight_layout = record.weight_layout(),
                       .cost_us = record.cost_us(),
                       .default_cost_us = record.default_cost_us(),
                       .generator_version = record.generator_version(),
                       .trial = record.trial(),
                       .machine = record.machine(),
                       .library_version = record.library_version()});
  }
  return records;
}

void AdoptEarlierPlan(const Alternatives& alternatives, const Target& target,
                      v1::LookupResponse& response) {
  if (response.earlier_plans().empty()) return;
  std::vector<EarlierPlan> plans;
  for (const v1::Plan& plan : response.earlier_plans()) {
    plans.push_back({plan.key(), StoredPlanOf(plan)});
  }
  const auto found = RecognizePlan(alternatives, target, plans);
  if (!found) return;
  const auto& [position, cover] = *found;
  v1::Plan& plan = *response.mutable_plan() = response.earlier_plans(position);
  plan.mutable_options()->Assign(cover.begin(), cover.end());
}

absl::Status VerifyWorkloadAt(const Program& workload, const Sizes& sizes) {
  if (workload.outputs.empty()) return BadInput("it is not the text of a workload");
  if (!std::ranges::equal(Symbols(workload), sizes, {}, {}, &Sizes::value_type::first)) {
    return BadInput("the sizes are not those of its symbols");
  }
  SymbolRanges ranges;
  for (const auto& [name, size] : sizes) {
    if (size < 0 || size > INT32_MAX) return BadInput("the size of ", name, " is not valid");
    ranges[name] = {size, size};
  }
  return Verify(workload, ranges);
}

Evidence EvidenceOf(const v1::LookupResponse& response) {
  Evidence evidence{UsableRecords(response.records()), UsableRecords(response.refuted())};
  if (response.has_plan()) evidence.stored_plan = StoredPlanOf(response.plan());
  return evidence;
}

}  // namespace whet
