#include "tuner/capabilities.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "compiler/graph/planning/alternatives.h"
#include "compiler/schedule/device.h"
#include "proto/status.h"

namespace whet {

bool Capabilities::Covers(const Capabilities& needs) const {
  const auto has = [&](const std::string& name) { return std::ranges::count(libraries, name) > 0; };
  const std::string& gpu = needs.target.gpu;
  const bool has_gpu = gpu.empty() || gpu == target.gpu || (gpu == kAnyGpu && !target.gpu.empty());
  return has_gpu && CanRun(target, needs.target) && target.threads >= needs.target.threads &&
         (needs.target.cpu.empty() || needs.target.cpu == target.cpu) &&
         std::ranges::all_of(needs.libraries, has);
}

std::string Capabilities::ToString() const {
  std::string text = Cat(target.threads, target.threads == 1 ? " core" : " cores", " that can run ",
                         target.ToString());
  if (libraries.empty()) return text;
  return Cat(text, " and has the ", libraries.size() == 1 ? "library" : "libraries", " for ",
             absl::StrJoin(libraries, " and "));
}

absl::StatusOr<Capabilities> NeedsOf(const v1::Job& job) {
  WHET_ASSIGN_OR_RETURN(Target target, ParseTarget(job.target()));
  const Scope scope = {.backends = {job.backends().begin(), job.backends().end()}};
  return Capabilities{std::move(target), scope.Libraries()};
}

}  // namespace whet
