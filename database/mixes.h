// The sizes that a model is tuned for on a target.
//
// A mix is stored when its job is submitted, so that the next submission is merged with it. Builds
// see it only once that job has ended. Older ones are kept until a newer one is tuned completely.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "database/sqlite/sqlite.h"
#include "proto/whet.pb.h"

namespace whet {

struct MixOwner {
  std::string model_key;
  std::string target;
};

// How the job for a mix ended.
enum class MixOutcome : uint8_t {
  kFailed,    // Something cannot be measured at its sizes.
  kPartial,   // Some point has no record yet.
  kComplete,  // Every point has one.
};

// Fails unless the sizes, shares and times are in range, and the tag is fit to be part of a key.
absl::Status CheckMix(const v1::Mix& mix);

// The one that was submitted last. It has no points if there is none.
absl::StatusOr<v1::Mix> LatestMix(Sqlite& sqlite, const MixOwner& owner);

// As LookupResponse::mixes, without their plans.
absl::StatusOr<std::vector<v1::Mix>> TunedMixes(Sqlite& sqlite, const MixOwner& owner);

// Makes it the latest. One that has the same tag is replaced, and passes its outcome on.
absl::Status AddMix(Sqlite& sqlite, const MixOwner& owner, const v1::Mix& mix);

// Does nothing if a newer mix has taken the place of the one with `tag`.
absl::Status NoteMixOutcome(Sqlite& sqlite, const MixOwner& owner, const std::string& tag,
                            MixOutcome outcome);

// Copies the mixes that builds see, unless `into` has some of that owner already.
absl::Status CopyMixes(Sqlite& source, const MixOwner& owner, Sqlite& into);

}  // namespace whet
