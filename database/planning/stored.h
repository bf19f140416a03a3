// Between the planner and the messages in which records travel.
#pragma once

#include <vector>

#include "compiler/graph/planning/graph_plan.h"
#include "proto/whet.pb.h"

namespace whet {

// Asks for all that PlanGraph can use: the records of every workload, those of the families of the
// default cover, and the plan that stands.
v1::LookupRequest RequestFor(const Alternatives& alternatives, const Target& target);

// A schedule that does not parse is from a later Whet, and is left out.
std::vector<Record> UsableRecords(const google::protobuf::RepeatedPtrField<v1::Record>& stored);

// If one of the response's earlier plans is for this model, makes it the plan that stands.
void AdoptEarlierPlan(const Alternatives& alternatives, const Target& target,
                      v1::LookupResponse& response);

Evidence EvidenceOf(const v1::LookupResponse& response);

}  // namespace whet
