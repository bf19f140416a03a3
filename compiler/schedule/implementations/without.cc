#include "compiler/schedule/implementations/without.h"

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "compiler/schedule/implementations/implementation.h"
#include "proto/status.h"

namespace whet {

absl::StatusOr<Without> ParseWithout(const std::vector<std::string>& names) {
  const std::string winograd = "winograd";
  Without optional;
  for (const Implementation& each : Implementations().subspan(1)) optional.insert(each.name);
  Without without;
  for (const std::string& name : names) {
    if (name == winograd) {
      for (const std::string& each : optional) {
        if (absl::StrContains(each, winograd)) without.insert(each);
      }
    } else if (optional.contains(name)) {
      without.insert(name);
    } else {
      optional.insert(winograd);
      return BadInput(
          FindImplementation(name) != nullptr
              ? Cat("'", name,
                    "' cannot be ruled out, as the only implementation of most workloads")
              : Cat("there is no implementation '", name, "'"),
          ": choose from ", absl::StrJoin(optional, ", "));
    }
  }
  for (const Implementation& each : Implementations()) {
    if (each.unpaired != nullptr &&
        (without.contains("paired") || without.contains(each.unpaired))) {
      without.insert(each.name);
    }
  }
  return without;
}

Without InexactImplementations() {
  Without inexact;
  for (const Implementation& each : Implementations()) {
    if (each.error_growth > 1) inexact.insert(each.name);
  }
  return inexact;
}

}  // namespace whet
