// The polynomial itself. Division, modulo, min and max are in index_divide.cc.
#include "compiler/ir/index.h"

#include <algorithm>
#include <atomic>
#include <iterator>

#include "absl/strings/str_join.h"
#include "compiler/ir/saturate.h"
#include "proto/status.h"

namespace whet {
namespace {

using internal::SaturatingAdd;
using internal::SaturatingMultiply;
using Factors = decltype(Index::Term::factors);

std::strong_ordering CompareAtoms(const AtomRef& a, const AtomRef& b) {
  if (a == b) return std::strong_ordering::equal;
  if (a->kind != b->kind) return a->kind <=> b->kind;
  if (a->kind == Atom::Kind::kVar) return a->id <=> b->id;
  if (a->kind == Atom::Kind::kSymbol) return a->name <=> b->name;
  const auto order = a->a <=> b->a;
  return order != 0 ? order : a->b <=> b->b;
}

bool AtomBefore(const AtomRef& a, const AtomRef& b) { return CompareAtoms(a, b) < 0; }

std::strong_ordering CompareFactors(const Factors& a, const Factors& b) {
  return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end(),
                                                CompareAtoms);
}

// Whether `test` holds for some variable or symbol in `index`.
template <typename Test>
bool AnyLeaf(const Index& index, const Test& test) {
  for (const Index::Term& term : index.terms()) {
    for (const AtomRef& atom : term.factors) {
      if (atom->has_operands() ? AnyLeaf(atom->a, test) || AnyLeaf(atom->b, test) : test(atom)) {
        return true;
      }
    }
  }
  return false;
}

int64_t EvaluateAtom(const Atom& atom, const Sizes& sizes) {
  WHET_CHECK(atom.kind != Atom::Kind::kVar, "the variable ", atom.name, " has no value");
  if (atom.kind == Atom::Kind::kSymbol) {
    const auto size = sizes.find(atom.name);
    WHET_CHECK(size != sizes.end(), "the symbol ", atom.name, " has no value");
    return internal::Saturate(size->second);
  }
  const int64_t a = atom.a.Evaluate(sizes);
  const int64_t b = atom.b.Evaluate(sizes);
  if (atom.kind == Atom::Kind::kDiv) return internal::SaturatingDivide(a, b);
  if (atom.kind == Atom::Kind::kMod) return internal::SaturatingModulo(a, b);
  return atom.kind == Atom::Kind::kMin ? std::min(a, b) : std::max(a, b);
}

std::string AtomToString(const Atom& atom) {
  if (!atom.has_operands()) return atom.name;
  if (!atom.is_division()) {
    return Cat(atom.kind == Atom::Kind::kMin ? "min(" : "max(", atom.a.ToString(), ", ",
               atom.b.ToString(), ")");
  }
  const auto operand = [](const Index& index) {
    const bool bare = index.is_constant() ? index.constant_term() >= 0
                                          : index.AsAtom() && !index.AsAtom()->is_division();
    return bare ? index.ToString() : Cat("(", index.ToString(), ")");
  };
  return Cat(operand(atom.a), atom.kind == Atom::Kind::kDiv ? " / " : " % ", operand(atom.b));
}

// Omits the sign. `negated` says that the caller will write a unary minus before it.
std::string TermToString(const Index::Term& term, bool negated) {
  const int64_t magnitude = std::abs(term.coefficient);
  const bool alone = magnitude == 1 && term.factors.size() == 1 && !negated;
  std::string text = magnitude == 1 ? "" : Cat(magnitude);
  for (const AtomRef& atom : term.factors) {
    if (!text.empty()) text += " * ";
    text +=
        atom->is_division() && !alone ? Cat("(", AtomToString(*atom), ")") : AtomToString(*atom);
  }
  return text;
}

Index SubstituteAtom(const AtomRef& atom, const Substitution& substitution) {
  if (atom->kind == Atom::Kind::kVar) {
    const auto found = substitution.vars.find(Var(atom));
    return found == substitution.vars.end() ? Index(atom) : found->second;
  }
  if (atom->kind == Atom::Kind::kSymbol) {
    const auto found = substitution.symbols.find(atom->name);
    return found == substitution.symbols.end() ? Index(atom) : found->second;
  }
  const Index a = Substitute(atom->a, substitution);
  const Index b = Substitute(atom->b, substitution);
  if (a == atom->a && b == atom->b) return Index(atom);
  if (atom->kind == Atom::Kind::kDiv) return FloorDiv(a, b);
  if (atom->kind == Atom::Kind::kMod) return FloorMod(a, b);
  return atom->kind == Atom::Kind::kMin ? Min(a, b) : Max(a, b);
}

}  // namespace

Index::Index(int64_t constant) : constant_(internal::Saturate(constant)) {}
Index::Index(const Var& var) : Index(var.atom()) {}
Index::Index(AtomRef atom) : terms_{{1, {std::move(atom)}}} {}

Index::Index(Term term) {
  term.coefficient = internal::Saturate(term.coefficient);
  if (term.factors.empty()) {
    constant_ = term.coefficient;
  } else if (term.coefficient != 0) {
    std::ranges::sort(term.factors, AtomBefore);
    terms_.push_back(std::move(term));
  }
}

Index Index::Symbol(std::string name) {
  return Index(std::make_shared<const Atom>(Atom{Atom::Kind::kSymbol, 0, std::move(name)}));
}

Var::Var(std::string name, Extent extent) {
  static std::atomic<int64_t> next_id = 1;
  atom_ = std::make_shared<const Atom>(
      Atom{Atom::Kind::kVar, next_id++, std::move(name), std::move(extent)});
}

std::optional<int64_t> Index::AsConstant() const {
  return is_constant() ? std::optional(constant_) : std::nullopt;
}

const Atom* Index::AsAtom() const {
  const bool alone = constant_ == 0 && terms_.size() == 1 && terms_[0].coefficient == 1 &&
                     terms_[0].factors.size() == 1;
  return alone ? terms_[0].factors[0].get() : nullptr;
}

std::optional<Var> Index::AsVar() const {
  const Atom* atom = AsAtom();
  if (atom == nullptr || atom->kind != Atom::Kind::kVar) return std::nullopt;
  return Var(terms_[0].factors[0]);
}

bool Index::overflowed() const {
  if (internal::IsSaturated(constant_)) return true;
  for (const Term& term : terms_) {
    if (internal::IsSaturated(term.coefficient)) return true;
    for (const AtomRef& atom : term.factors) {
      if (atom->has_operands() && (atom->a.overflowed() || atom->b.overflowed())) return true;
    }
  }
  return false;
}

bool Index::Uses(const Var& var) const {
  return AnyLeaf(*this, [&](const AtomRef& atom) { return atom->id == var.id(); });
}

void Index::CollectVars(std::set<Var>& vars) const {
  AnyLeaf(*this, [&](const AtomRef& atom) {
    if (atom->kind == Atom::Kind::kVar) vars.emplace(atom);
    return false;
  });
}

void Index::CollectSymbols(std::set<std::string>& symbols) const {
  AnyLeaf(*this, [&](const AtomRef& atom) {
    if (atom->kind == Atom::Kind::kSymbol) symbols.insert(atom->name);
    return false;
  });
}

std::optional<Index> Index::StrideOf(const Var& var) const {
  Index stride;
  for (const Term& term : terms_) {
    int uses = 0;
    for (const AtomRef& atom : term.factors) {
      if (atom->has_operands() && (atom->a.Uses(var) || atom->b.Uses(var))) return std::nullopt;
      if (atom->id == var.id()) ++uses;
    }
    if (uses > 1) return std::nullopt;
    if (uses == 0) continue;
    Term rest{term.coefficient, {}};
    for (const AtomRef& atom : term.factors) {
      if (atom->id != var.id()) rest.factors.push_back(atom);
    }
    stride = stride + Index(std::move(rest));
  }
  return stride;
}

int64_t Index::Evaluate(const Sizes& sizes) const {
  int64_t sum = constant_;
  for (const Term& term : terms_) {
    int64_t product = term.coefficient;
    for (const AtomRef& atom : term.factors) {
      product = SaturatingMultiply(product, EvaluateAtom(*atom, sizes));
    }
    sum = SaturatingAdd(sum, product);
  }
  return sum;
}

std::string Index::ToString() const {
  if (is_constant()) return Cat(constant_);
  std::string text;
  for (const Term& term : terms_) {
    const bool negative = term.coefficient < 0;
    if (text.empty()) {
      text = Cat(negative ? "-" : "", TermToString(term, negative));
    } else {
      text += Cat(negative ? " - " : " + ", TermToString(term, false));
    }
  }
  if (constant_ != 0) text += Cat(constant_ < 0 ? " - " : " + ", std::abs(constant_));
  return text;
}

Index operator+(const Index& a, const Index& b) {
  Index sum(SaturatingAdd(a.constant_, b.constant_));
  sum.terms_.reserve(a.terms_.size() + b.terms_.size());
  auto left = a.terms_.begin();
  auto right = b.terms_.begin();
  while (left != a.terms_.end() && right != b.terms_.end()) {
    const auto order = CompareFactors(left->factors, right->factors);
    if (order != 0) {
      sum.terms_.push_back(order < 0 ? *left++ : *right++);
      continue;
    }
    const int64_t coefficient = SaturatingAdd(left->coefficient, right->coefficient);
    if (coefficient != 0) sum.terms_.push_back({coefficient, left->factors});
    ++left;
    ++right;
  }
  sum.terms_.insert(sum.terms_.end(), left, a.terms_.end());
  sum.terms_.insert(sum.terms_.end(), right, b.terms_.end());
  return sum;
}

Index operator*(const Index& a, const Index& b) {
  if (b.is_constant()) {
    if (b.constant_ == 0) return 0;
    Index scaled = a;
    scaled.constant_ = SaturatingMultiply(a.constant_, b.constant_);
    for (Index::Term& term : scaled.terms_) {
      term.coefficient = SaturatingMultiply(term.coefficient, b.constant_);
    }
    return scaled;
  }
  if (a.is_constant()) return b * a;
  Index product = a * b.constant_;
  for (const Index::Term& right : b.terms_) {
    product = product + Index(right) * a.constant_;
    for (const Index::Term& left : a.terms_) {
      Index::Term term{SaturatingMultiply(left.coefficient, right.coefficient), left.factors};
      term.factors.insert(term.factors.end(), right.factors.begin(), right.factors.end());
      product = product + Index(std::move(term));
    }
  }
  return product;
}

Index operator-(const Index& a) { return a * -1; }
Index operator-(const Index& a, const Index& b) { return a + -b; }

std::strong_ordering operator<=>(const Index& a, const Index& b) {
  const auto order = std::lexicographical_compare_three_way(
      a.terms_.begin(), a.terms_.end(), b.terms_.begin(), b.terms_.end(),
      [](const Index::Term& x, const Index::Term& y) {
        const auto by_factors = CompareFactors(x.factors, y.factors);
        return by_factors != 0 ? by_factors : x.coefficient <=> y.coefficient;
      });
  return order != 0 ? order : a.constant_ <=> b.constant_;
}

bool operator==(const Index& a, const Index& b) {
  return a.constant_ == b.constant_ && a.terms_.size() == b.terms_.size() && (a <=> b) == 0;
}

Index Substitute(const Index& index, const Substitution& substitution) {
  Index sum = index.constant_term();
  for (const Index::Term& term : index.terms()) {
    Index product = term.coefficient;
    for (const AtomRef& atom : term.factors) product = SubstituteAtom(atom, substitution) * product;
    sum = sum + product;
  }
  return sum;
}

std::string Bracketed(const std::vector<Index>& indices) {
  const auto append = [](std::string* out, const Index& index) { *out += index.ToString(); };
  return Cat("[", absl::StrJoin(indices, ", ", append), "]");
}

Extent ElementCount(const Shape& shape) {
  Extent count = 1;
  for (const Extent& extent : shape) count = count * extent;
  return count;
}

std::vector<int64_t> Evaluate(const Shape& shape, const Sizes& sizes) {
  std::vector<int64_t> values;
  values.reserve(shape.size());
  for (const Extent& extent : shape) values.push_back(extent.Evaluate(sizes));
  return values;
}

}  // namespace whet
