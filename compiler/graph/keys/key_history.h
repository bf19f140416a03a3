// How keys have changed from one version to the next, so that records outlive a release.
//
// An old key cannot be rewritten into the new one, since it does not say what it came from:
// `x * 0.25` may have been written so, or as `x / 4`. Instead both are brought to a stem, which has
// lost what differs between the versions and nothing else.
//
// To change the key of an existing computation, raise kKeyVersion, once in a release, and add to
// key_history.cc the rewrite that hides the change. Stored schedules stay valid if the workload
// keeps its stages and their loops. One that does not is passed over like any invalid record.
#pragma once

#include <optional>
#include <string>

#include "proto/key_stem.h"

namespace whet {

// A Stemmer. It caches its latest answers, so that a daemon need not parse a key at each lookup.
std::optional<KeyStem> StemOfKey(const std::string& key, int version);

}  // namespace whet
