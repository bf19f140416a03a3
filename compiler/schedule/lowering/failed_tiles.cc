#include "compiler/schedule/lowering/failed_tiles.h"

#include <algorithm>

namespace whet {
namespace {

bool RegionMovesWith(const Nest& nest, const Var& tile) {
  return std::ranges::any_of(
      nest.region, [&](const Span& span) { return span.begin.Uses(tile) || span.end.Uses(tile); });
}

}  // namespace

std::optional<size_t> DecidingTest(const Pass& pass) {
  const Nest& host = pass.nests.back();
  if (host.fallback == nullptr) return std::nullopt;
  const auto name_of = [](const Nest& nest) { return nest.stage.tensor.name; };
  const auto test =
      std::ranges::find(pass.nests, (*host.fallback->only_where)->tensor.name, name_of);
  if (test == pass.nests.end()) return std::nullopt;
  const std::vector<Expr> needed = Reads(*host.fallback);
  for (auto nest = test + 1; nest + 1 != pass.nests.end(); ++nest) {
    const auto reads_it = [&](const Expr& read) { return read->tensor.name == name_of(*nest); };
    // A later tile that finds a region in scratch must not have come to another decision.
    const auto outlasts_test = [&](const Var& tile) {
      return RegionMovesWith(*test, tile) && !RegionMovesWith(*nest, tile);
    };
    if (std::ranges::any_of(needed, reads_it) || std::ranges::any_of(pass.tiles, outlasts_test)) {
      return std::nullopt;
    }
  }
  return test - pass.nests.begin();
}

}  // namespace whet
