// Integer arithmetic on loop variables and symbols: tensor indices, extents and addresses.
//
// An Index is a polynomial over atoms, kept in one canonical form, so that equal forms are equal
// values and like terms cancel. Every variable knows its range, which lets division, modulo, min
// and max simplify as they are made: (64 * i + j) / 64 is i when j < 64. Values are immutable and
// may be shared between threads.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"

namespace whet {

struct Atom;
class Var;
using AtomRef = std::shared_ptr<const Atom>;

// The value of each symbol.
using Sizes = std::map<std::string, int64_t>;

class Index {
 public:
  struct Term {
    int64_t coefficient;                      // Never 0.
    absl::InlinedVector<AtomRef, 1> factors;  // Sorted, never empty.
  };

  // Arithmetic saturates at plus or minus this; see overflowed().
  static constexpr int64_t kLimit = int64_t{1} << 61;

  Index(int64_t constant = 0);  // NOLINT(google-explicit-constructor)
  Index(const Var& var);        // NOLINT(google-explicit-constructor)
  explicit Index(AtomRef atom);
  explicit Index(Term term);

  // A size known only at run time. It is never negative. Symbols of one name are the same.
  static Index Symbol(std::string name);

  int64_t constant_term() const { return constant_; }
  const std::vector<Term>& terms() const { return terms_; }

  bool is_constant() const { return terms_.empty(); }
  std::optional<int64_t> AsConstant() const;
  std::optional<Var> AsVar() const;
  // The atom, if the index is nothing else; otherwise null.
  const Atom* AsAtom() const;
  // Whether some coefficient reached kLimit, which makes the value meaningless.
  bool overflowed() const;

  bool Uses(const Var& var) const;
  // The variables and symbols that appear, not counting those in variables' extents.
  void CollectVars(std::set<Var>& vars) const;
  void CollectSymbols(std::set<std::string>& symbols) const;
  // The s for which this is s * var + (something without var), if there is one free of `var`.
  std::optional<Index> StrideOf(const Var& var) const;

  // Requires that there are no variables and that `sizes` has every symbol. x / 0 and x % 0 are 0.
  int64_t Evaluate(const Sizes& sizes) const;

  // As in the text form, with the names that variables and symbols were given.
  std::string ToString() const;

  friend Index operator+(const Index& a, const Index& b);
  friend Index operator*(const Index& a, const Index& b);
  // A total order on forms, not on values.
  friend std::strong_ordering operator<=>(const Index& a, const Index& b);
  friend bool operator==(const Index& a, const Index& b);

 private:
  int64_t constant_ = 0;
  std::vector<Term> terms_;  // Sorted by factors.
};

// An Index without variables.
using Extent = Index;
using Shape = std::vector<Extent>;

struct Atom {
  enum class Kind : uint8_t { kVar, kSymbol, kDiv, kMod, kMin, kMax };

  bool has_operands() const { return kind >= Kind::kDiv; }
  bool is_division() const { return kind == Kind::kDiv || kind == Kind::kMod; }

  Kind kind;
  int64_t id = 0;    // kVar: unique, and rising in the order of creation.
  std::string name;  // kVar, kSymbol.
  Index a;           // kVar: the extent. From kDiv on: the operands.
  Index b;
};

// A variable that ranges over [0, extent). Each one constructed is distinct; its name is a hint.
class Var {
 public:
  Var(std::string name, Extent extent);
  explicit Var(AtomRef atom) : atom_(std::move(atom)) {}

  const std::string& name() const { return atom_->name; }
  const Extent& extent() const { return atom_->a; }
  int64_t id() const { return atom_->id; }
  const AtomRef& atom() const { return atom_; }

  friend bool operator==(const Var& a, const Var& b) { return a.id() == b.id(); }
  friend auto operator<=>(const Var& a, const Var& b) { return a.id() <=> b.id(); }

 private:
  AtomRef atom_;
};

Index operator+(const Index& a, const Index& b);
Index operator*(const Index& a, const Index& b);
Index operator-(const Index& a);
Index operator-(const Index& a, const Index& b);
// Both round towards minus infinity. The divisor must be positive wherever the result is used.
Index FloorDiv(const Index& a, const Index& b);
Index FloorMod(const Index& a, const Index& b);
Index CeilDiv(const Index& a, const Index& b);
Index Min(const Index& a, const Index& b);
Index Max(const Index& a, const Index& b);
// The quotient, if the coefficient divides exactly and `term` has every factor of `divisor`.
std::optional<Index::Term> DivideTerm(Index::Term term, const Index::Term& divisor);

// Replacements for variables and symbols, all made at once.
struct Substitution {
  std::map<Var, Index> vars;
  std::map<std::string, Index> symbols;
};
// Variables that are not replaced keep their extents, symbols and all.
Index Substitute(const Index& index, const Substitution& substitution);

// A shape or a position as messages show it: "[1, seq, 768]".
std::string Bracketed(const std::vector<Index>& indices);

Extent ElementCount(const Shape& shape);
// The row-major offset of an element. The divisions that Unflatten makes cancel here.
Index Flatten(std::span<const Index> indices, const Shape& shape);
std::vector<Index> Unflatten(const Index& offset, const Shape& shape);
std::vector<int64_t> Evaluate(const Shape& shape, const Sizes& sizes);

}  // namespace whet
