// From the sizes that processes have run to the few that a model is tuned at.
//
// Every size costs a record for each workload, and may become a variant to compile. So a process's
// thousands are reduced to a few, and those are merged into the mix that is stored for the model.
// Sizes are compared in octaves, by the input dimension that differs most.
#pragma once

#include <span>

#include "compiler/graph/planning/graph_plan.h"
#include "proto/whet.pb.h"

namespace whet {

// Chooses up to `most` of the points of `seen`, so that the time that was spent lies as near to
// them as it can, and gives each the shares of those nearest to it. The shares of `seen` may be on
// any scale. Takes time in proportion to the number of points.
v1::Mix ReduceMix(const v1::Mix& seen, int most);

enum class Submitter : uint8_t {
  // Someone waits for the result. The sizes are tuned, and outweigh the stored ones.
  kUser,
  // One process of many, in the background. A size counts only if no stored one is near, and it
  // displaces one only if it matters much more. So the submissions of a fleet come to an end.
  kFleet,
};

// The result has its tag. It is `stored` itself if a fleet's sizes add nothing to that.
v1::Mix MergeMixes(const v1::Mix& stored, const v1::Mix& seen, Submitter submitter);

// Makes the alternatives' points those of the mix. Sizes outside the dimensions' ranges are left
// out, and if that leaves none, the points are those of the typical sizes. Says whether any is
// left.
bool ApplyMix(const v1::Mix& mix, Alternatives& alternatives);

// Whether every point of the default cover has a record.
bool HasAllRecords(const Alternatives& alternatives, const Target& target,
                   std::span<const Record> records);

// Applies the mix that a build is for, and returns it: the newest that has all its records. If none
// has but the typical sizes do, or there is no mix, returns null. Otherwise it is the newest. So a
// job that ran out of time takes nothing from a build that was tuned.
const v1::Mix* ChooseMix(const v1::LookupResponse& response, const Target& target,
                         std::span<const Record> records, Alternatives& alternatives);

}  // namespace whet
