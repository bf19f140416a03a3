#include "compiler/ir/limits.h"

#include <algorithm>
#include <cmath>

#include "proto/status.h"

namespace whet {
namespace {

absl::Status CountAtoms(const Index& index, int depth, int& count) {
  if (depth > kMaxIndexDepth) {
    return BadInput("an index nests /, %, min and max more than ", kMaxIndexDepth, " deep");
  }
  for (const Index::Term& term : index.terms()) {
    for (const AtomRef& atom : term.factors) {
      if (++count > kMaxIndexAtoms) {
        return BadInput("an index has more than ", kMaxIndexAtoms, " parts when multiplied out");
      }
      if (!atom->has_operands()) continue;
      WHET_RETURN_IF_ERROR(CountAtoms(atom->a, depth + 1, count));
      WHET_RETURN_IF_ERROR(CountAtoms(atom->b, depth + 1, count));
    }
  }
  if (index.overflowed()) return BadInput("an index or extent is too large (2^61 or more)");
  return absl::OkStatus();
}

class MagnitudeFinder {
 public:
  explicit MagnitudeFinder(const SymbolRanges& symbols) : symbols_(symbols) {}

  // The sum of the magnitudes of the terms, and at least 1.
  double Of(const Index& index) {
    double sum = std::abs(static_cast<double>(index.constant_term()));
    for (const Index::Term& term : index.terms()) {
      double product = std::abs(static_cast<double>(term.coefficient));
      for (const AtomRef& atom : term.factors) product *= Of(*atom);
      sum += product;
    }
    largest_ = std::max(largest_, sum);
    return std::max(sum, 1.0);
  }

  // Of all the indices that were measured, and their parts.
  double largest() const { return largest_; }

 private:
  double Of(const Atom& atom) {
    if (atom.kind == Atom::Kind::kSymbol) {
      const auto range = symbols_.find(atom.name);
      if (range == symbols_.end()) return 1;
      return Of(range->second.open() ? range->second.lowest : range->second.highest);
    }
    const double a = Of(atom.a);
    if (atom.kind == Atom::Kind::kVar) return a;
    const double b = Of(atom.b);
    if (atom.kind == Atom::Kind::kDiv) return atom.b.is_constant() ? std::ceil(a / b) : a;
    return atom.kind == Atom::Kind::kMod ? b : std::max(a, b);
  }

  const SymbolRanges& symbols_;
  double largest_ = 0;
};

int CountTerms(const Index& index) {
  int count = 0;
  for (const Index::Term& term : index.terms()) {
    ++count;
    for (const AtomRef& atom : term.factors) {
      if (atom->has_operands()) count += CountTerms(atom->a) + CountTerms(atom->b);
    }
  }
  return count;
}

}  // namespace

absl::StatusOr<int> MeasureIndex(const Index& index) {
  int count = 0;
  WHET_RETURN_IF_ERROR(CountAtoms(index, 0, count));
  return count;
}

double Magnitude(const Index& index, const SymbolRanges& symbols) {
  MagnitudeFinder finder(symbols);
  finder.Of(index);
  return finder.largest();
}

double AddressMagnitude(const ExprNode& read, const SymbolRanges& symbols) {
  MagnitudeFinder finder(symbols);
  double elements = 1;
  double excess = 1;  // Of an index over its extent.
  for (size_t d = 0; d < read.indices.size(); ++d) {
    const double extent = finder.Of(read.tensor.shape[d]);
    elements *= extent;
    excess = std::max(excess, finder.Of(read.indices[d]) / extent);
  }
  return elements * excess;
}

bool HasUnwieldyIndex(const Expr& expr, int most_terms, const SymbolRanges& symbols) {
  bool found = false;
  Visit(expr, [&](const Expr& node) {
    for (const Index& index : node->indices) {
      found = found || CountTerms(index) > most_terms ||
              Magnitude(index, symbols) > kMaxGeneratedMagnitude;
    }
    found = found ||
            (node->op == Op::kRead && AddressMagnitude(*node, symbols) > kMaxGeneratedMagnitude);
  });
  return found;
}

}  // namespace whet
