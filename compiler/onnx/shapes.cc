#include "compiler/onnx/shapes.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/limits.h"
#include "proto/status.h"

namespace whet::importer {
namespace {

constexpr int kMostAtoms = 32;

// The greatest term in an order that multiplication keeps: by degree, then as the terms are sorted.
Index::Term LeadingTerm(const Index& index) {
  Index::Term leading{index.constant_term(), {}};
  for (const Index::Term& term : index.terms()) {
    if (term.factors.size() >= leading.factors.size()) leading = term;
  }
  return leading;
}

bool FitsAtomBudget(const Index& index, int& left) {
  for (const Index::Term& term : index.terms()) {
    for (const AtomRef& atom : term.factors) {
      --left;
      if (left < 0 || !FitsAtomBudget(atom->a, left) || !FitsAtomBudget(atom->b, left))
        return false;
    }
  }
  return true;
}

// Exporters write "no limit" as a huge number, which the limit on open sizes keeps out of reach.
bool IsNeverAbove(const Extent& low, const Extent& high, const SymbolRanges& ranges) {
  const Extent gap = high - low;
  if (ProveNonNegative(gap, ranges)) return true;
  if (gap.constant_term() < kMaxOpenSize) return false;
  SymbolRanges limited = ranges;
  for (auto& [name, range] : limited) {
    if (range.open()) range.highest = kMaxOpenSize;
  }
  return ProveNonNegative(gap, limited);
}

}  // namespace

bool IsSingle(const Tensor& tensor) {
  return std::ranges::all_of(tensor.shape, [](const Extent& extent) { return extent == 1; });
}

bool IsEmpty(const Shape& shape) { return std::ranges::count(shape, Extent(0)) > 0; }

Indices Part(const Indices& indices, int begin, std::optional<int> end) {
  return {indices.begin() + begin, end ? indices.begin() + *end : indices.end()};
}

Indices Join(Indices first, const Indices& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Indices Replace(Indices indices, int axis, Index index) {
  indices[axis] = std::move(index);
  return indices;
}

Extent Least(const Extent& a, const Extent& b, const SymbolRanges& ranges) {
  if (IsNeverAbove(a, b, ranges)) return a;
  return IsNeverAbove(b, a, ranges) ? b : Min(a, b);
}

Extent Greatest(const Extent& a, const Extent& b, const SymbolRanges& ranges) {
  if (IsNeverAbove(b, a, ranges)) return a;
  return IsNeverAbove(a, b, ranges) ? b : Max(a, b);
}

std::optional<Extent> DivideExactly(const Extent& dividend, const Extent& divisor) {
  if (divisor == 0 || dividend.overflowed() || divisor.overflowed()) return std::nullopt;
  const Index::Term leading = LeadingTerm(divisor);
  Extent quotient;
  Extent rest = dividend;
  for (int step = 0; rest != 0; ++step) {
    const std::optional<Index::Term> term = DivideTerm(LeadingTerm(rest), leading);
    if (!term || step == kMostAtoms) return std::nullopt;
    quotient = quotient + Index(*term);
    rest = rest - Index(*term) * divisor;
  }
  return quotient;
}

bool IsTractable(const Index& index) {
  int left = kMostAtoms;
  return FitsAtomBudget(index, left) && !index.overflowed();
}

absl::Status CheckRankLimit(const Shape& shape) {
  if (std::ssize(shape) <= kMaxTensorRank) return absl::OkStatus();
  return BadInput("a rank of ", shape.size(), " is over the limit of ", kMaxTensorRank);
}

Indices Aligned(const Shape& shape, const Indices& at) {
  Indices indices(shape.size());
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] != 1) indices[i] = at[at.size() + i - shape.size()];
  }
  return indices;
}

// Runs of axes that hold the same elements on both sides are flattened separately, which keeps
// divisions by symbols out of the axes that do not change.
Indices Reshaped(const Shape& from, const Shape& to, const Indices& at) {
  Indices indices;
  int from_begin = 0;
  int to_begin = 0;
  for (int from_end = 1; from_end <= std::ssize(from); ++from_end) {
    const Shape run = Part(from, from_begin, from_end);
    const Extent count = ElementCount(run);
    int to_end = to_begin;
    while (to_end < std::ssize(to) && ElementCount(Part(to, to_begin, to_end)) != count) ++to_end;
    const Shape matched = Part(to, to_begin, to_end);
    if (ElementCount(matched) != count && from_end < std::ssize(from)) continue;
    const Index offset = Flatten(Aligned(matched, Part(at, to_begin, to_end)), matched);
    indices = Join(std::move(indices), Aligned(run, Unflatten(offset, run)));
    from_begin = from_end;
    to_begin = to_end;
  }
  return indices;
}

Expr Load(const Tensor& tensor, const Indices& at) {
  return Cast(Computed(tensor.type), Read(tensor, Aligned(tensor.shape, at)));
}

Expr Number(Type type, const Index& index) {
  if (index.is_constant()) return IntegerLiteral(type, index.constant_term());
  return Cast(type, IndexValue(index));
}

Expr ReduceOver(Op op, const Shape& extents, const Body& term) {
  std::vector<Var> vars;
  Indices at(extents.size());
  for (size_t i = 0; i < extents.size(); ++i) {
    if (extents[i] != 1) at[i] = vars.emplace_back(Cat("k", vars.size()), extents[i]);
  }
  Expr body = term(at);
  return IsEmpty(extents) ? Identity(op, body->type) : Reduce(op, std::move(vars), std::move(body));
}

Expr Combine(std::span<const Expr> terms, const std::function<Expr(Expr, Expr)>& combine) {
  if (terms.size() == 1) return terms[0];
  const size_t half = (terms.size() + 1) / 2;
  return combine(Combine(terms.first(half), combine), Combine(terms.subspan(half), combine));
}

}  // namespace whet::importer
