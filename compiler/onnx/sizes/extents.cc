#include "compiler/onnx/sizes/extents.h"

#include <algorithm>

#include "compiler/onnx/shapes.h"

namespace whet::importer {
namespace {

constexpr int kMostPartsInFull = 8;

Extent SimplifyAtom(const AtomRef& atom, const SymbolRanges& ranges) {
  if (!atom->has_operands()) return Index(atom);
  const Extent a = SimplifyExtent(atom->a, ranges);
  const Extent b = SimplifyExtent(atom->b, ranges);
  if (atom->kind == Atom::Kind::kMin) return Least(a, b, ranges);
  if (atom->kind == Atom::Kind::kMax) return Greatest(a, b, ranges);
  const Extent quotient = FloorDiv(a, b);
  const Range range = NumericBounds(quotient, ranges);
  const bool decided = range.lowest == range.highest && ProveNonNegative(b - 1, ranges);
  if (atom->kind == Atom::Kind::kDiv) return decided ? range.lowest : quotient;
  return decided ? a - b * range.lowest : FloorMod(a, b);
}

}  // namespace

std::set<std::string> SymbolsIn(const Extent& extent) {
  std::set<std::string> symbols;
  extent.CollectSymbols(symbols);
  return symbols;
}

Extent SimplifyExtent(const Extent& extent, const SymbolRanges& ranges) {
  if (extent.overflowed()) return extent;
  Extent sum = extent.constant_term();
  for (const Index::Term& term : extent.terms()) {
    Extent product = term.coefficient;
    for (const AtomRef& atom : term.factors) product = product * SimplifyAtom(atom, ranges);
    sum = sum + product;
  }
  return sum;
}

Extent SlackOfEquality(const Extent& a, const Extent& b, const SymbolRanges& ranges) {
  return Least(a - b, b - a, ranges);
}

bool IsAlwaysOne(const Extent& extent, const SymbolRanges& ranges) {
  return ProveNonNegative(extent - 1, ranges) && ProveNonNegative(1 - extent, ranges);
}

int CountParts(const Extent& extent) {
  int count = 0;
  for (const Index::Term& term : extent.terms()) {
    for (const AtomRef& atom : term.factors) count += 1 + CountParts(atom->a) + CountParts(atom->b);
  }
  return count;
}

Extent Abbreviated(Builder& builder, const Extent& extent, const std::string& name) {
  if (CountParts(extent) <= kMostPartsInFull) return extent;
  for (const auto& [symbol, dimension] : builder.dimensions()) {
    if (dimension.definition == extent) return Index::Symbol(symbol);
  }
  const Range range = NumericBounds(extent, builder.ranges());
  return builder.AddSymbol(
      name, {.range = {std::max<int64_t>(range.lowest, 0), range.highest}, .definition = extent});
}

}  // namespace whet::importer
