// What both the database and the planner know about a v1::Mix.
#pragma once

#include <string>

#include "proto/whet.pb.h"

namespace whet {

inline constexpr int kMostMixPoints = 6;

// The key of a plan for the mix, given that of one for the typical sizes.
inline std::string MixPlanKey(const std::string& plan_key, const v1::Mix& mix) {
  return plan_key + "@" + mix.tag();
}

}  // namespace whet
