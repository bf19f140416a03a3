// Small questions about variables and expressions, for graph passes, schedules and libraries alike.
#pragma once

#include <algorithm>

#include "compiler/ir/expr.h"

namespace whet {

inline Shape ExtentsOf(const std::vector<Var>& vars) {
  Shape shape;
  for (const Var& var : vars) shape.push_back(var.extent());
  return shape;
}

// The product of their extents.
inline Extent CountOf(std::span<const Var> vars) {
  return ElementCount(ExtentsOf({vars.begin(), vars.end()}));
}

inline std::set<Var> VarsOf(const std::vector<Index>& indices) {
  std::set<Var> vars;
  for (const Index& index : indices) index.CollectVars(vars);
  return vars;
}

inline bool UsesAny(const Index& index, const std::vector<Var>& vars) {
  return std::ranges::any_of(vars, [&](const Var& var) { return index.Uses(var); });
}

inline bool HasSymbol(const Index& index) {
  std::set<std::string> symbols;
  index.CollectSymbols(symbols);
  return !symbols.empty();
}

// The extent's value if every symbol were `size`.
inline int64_t ValueWithSymbolsAt(const Extent& extent, int64_t size) {
  std::set<std::string> symbols;
  extent.CollectSymbols(symbols);
  Sizes sizes;
  for (const std::string& symbol : symbols) sizes[symbol] = size;
  return extent.Evaluate(sizes);
}

inline bool AnyNode(const Expr& expr, const std::function<bool(const Expr&)>& test) {
  bool found = false;
  Visit(expr, [&](const Expr& node) { found = found || test(node); });
  return found;
}

inline bool Contains(const Expr& expr, Op op) {
  return AnyNode(expr, [&](const Expr& node) { return node->op == op; });
}

}  // namespace whet
