#include "compiler/graph/passes/inline.h"

#include <algorithm>
#include <map>

#include "compiler/graph/analysis.h"
#include "compiler/graph/edit.h"
#include "compiler/graph/passes/split_loops.h"
#include "compiler/ir/limits.h"

namespace whet {
namespace {

// Chains of reshapes that do not line up double the size of an index with each link.
constexpr int kMaxIndexTerms = 32;

int IrregularReadsInReduction(const Stage& stage) {
  if (!ReductionOf(stage.body) || CountIrregularReads(stage.body) == 0) return 0;
  const std::optional<Expr> reduction = ReductionOf(SplitLoops(stage).stage.body);
  if (!reduction) return 0;
  return static_cast<int>(std::ranges::count_if(Reads(*reduction), HasIrregularAddress));
}

}  // namespace

std::optional<Stage> TryInline(const Stage& reader, const std::vector<const Stage*>& producers,
                               const SymbolRanges& ranges) {
  StagesByName by_name;
  for (const Stage* producer : producers) by_name.emplace(producer->tensor.name, producer);
  std::map<std::pair<const Stage*, std::vector<Index>>, Expr> elements;
  Stage fused = reader;
  fused.body = Interner().Intern(ReplaceReads(reader.body, [&](const Expr& read) {
    const auto producer = by_name.find(read->tensor.name);
    if (producer == by_name.end()) return read;
    const auto [element, is_new] = elements.try_emplace({producer->second, read->indices}, read);
    if (is_new) element->second = ElementAt(*producer->second, read->indices);
    return element->second;
  }));
  if (NodeCount(fused.body) > std::max(kMaxFusedNodes, NodeCount(reader.body)) ||
      HasUnwieldyIndex(fused.body, kMaxIndexTerms, ranges)) {
    return std::nullopt;
  }
  if (const int irregular = IrregularReadsInReduction(fused); irregular > 0) {
    int before = IrregularReadsInReduction(reader);
    for (const Stage* producer : producers) before += IrregularReadsInReduction(*producer);
    if (irregular > before) return std::nullopt;
  }
  if (!IsVerifiable(fused, ranges)) return std::nullopt;
  return fused;
}

}  // namespace whet
