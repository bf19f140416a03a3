#include "compiler/artifact/tables/formulas.h"

#include <set>

#include "proto/status.h"

namespace whet {
namespace {

WhetOperator OperatorOf(const Atom& atom) {
  if (atom.kind == Atom::Kind::kDiv) return kWhetDiv;
  if (atom.kind == Atom::Kind::kMod) return kWhetMod;
  if (atom.kind == Atom::Kind::kMin) return kWhetMin;
  WHET_CHECK(atom.kind == Atom::Kind::kMax, "an extent has the variable ", atom.name);
  return kWhetMax;
}

}  // namespace

FormulaTable::FormulaTable(const std::vector<std::string>& inputs, const Dimensions& dimensions)
    : dimensions_(dimensions), readers_(inputs.size()) {
  for (const std::string& name : inputs) positions_.emplace(Index::Symbol(name), positions_.size());
}

int32_t FormulaTable::PositionOf(const Extent& extent) {
  if (const auto known = positions_.find(extent); known != positions_.end()) return known->second;
  const int32_t position = Compute(extent);
  return positions_[extent] = position;
}

std::vector<int32_t> FormulaTable::DependentsOf(int32_t variable) const {
  // Readers come later than what they read, so one pass in order meets them all.
  std::set<int32_t> found(readers_[variable].begin(), readers_[variable].end());
  for (const int32_t position : found) {
    found.insert(readers_[position].begin(), readers_[position].end());
  }
  return {found.begin(), found.end()};
}

int32_t FormulaTable::Compute(const Extent& extent) {
  if (extent.is_constant()) return Add({kWhetConstant, extent.constant_term()});
  if (const Atom* atom = extent.AsAtom()) {
    if (atom->kind != Atom::Kind::kSymbol) {
      return Add({OperatorOf(*atom), PositionOf(atom->a), PositionOf(atom->b)});
    }
    const auto found = dimensions_.find(atom->name);
    if (found == dimensions_.end()) return Add({kWhetVariable});
    const std::optional<Extent>& definition = found->second.definition;
    return definition ? PositionOf(*definition) : Add({kWhetVariable});
  }
  // The last term, or the last factor of the only term, joins all the rest.
  Index::Term last = extent.terms().back();
  if (const Extent rest = extent - Index(last); rest != 0) {
    return Add({kWhetAdd, PositionOf(rest), PositionOf(Index(last))});
  }
  const Index factor(last.factors.back());
  last.factors.pop_back();
  const Index others = last.factors.empty() ? Index(last.coefficient) : Index(last);
  return Add({kWhetMul, PositionOf(others), PositionOf(factor)});
}

int32_t FormulaTable::Add(WhetFormula formula) {
  const auto position = static_cast<int32_t>(readers_.size());
  formulas_.push_back(formula);
  readers_.emplace_back();
  if (formula.op >= kWhetAdd) {
    readers_[formula.a].push_back(position);
    readers_[formula.b].push_back(position);
  }
  return position;
}

}  // namespace whet
