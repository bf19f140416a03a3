// Converts between the planner's types and the messages that hold stored records.
#pragma once

#include <vector>

#include "compiler/graph/planning/graph_plan.h"
#include "proto/whet.pb.h"

namespace whet {

// Asks for all that PlanGraph can use: the records of every workload, those of the families of the
// default cover, and the stored plan.
v1::LookupRequest RequestFor(const Alternatives& alternatives, const Target& target);

// A schedule that does not parse is from a later Whet, and is left out.
std::vector<Record> UsableRecords(const google::protobuf::RepeatedPtrField<v1::Record>& stored);

// If one of the response's earlier plans is for this model, makes it the response's plan.
void AdoptEarlierPlan(const Alternatives& alternatives, const Target& target,
                      v1::LookupResponse& response);

// Fails unless a stored key, once parsed, is a valid workload and `sizes` are those of its symbols.
absl::Status VerifyWorkloadAt(const Program& workload, const Sizes& sizes);

StoredPlan StoredPlanOf(const v1::Plan& plan);

Evidence EvidenceOf(const v1::LookupResponse& response);

}  // namespace whet
