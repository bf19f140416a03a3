// The text is a key, so nothing here may depend on addresses or on the ids of variables.

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_join.h"
#include "compiler/ir/text/number_text.h"
#include "compiler/ir/text/syntax.h"
#include "compiler/ir/text/text.h"

namespace whet {
namespace {

using parsing::InfixPrecedence;
using parsing::kComparisonPrecedence;
using parsing::kPrefixPrecedence;
using parsing::Spelling;

// A part that is nested deeper than this gets a name, which keeps the text within kMaxTextNesting.
constexpr int kMaxInlineHeight = 24;

// Prints indices, with their terms in the order in which the variables were bound.
class IndexPrinter {
 public:
  void Bind(const Var& var, std::string name) {
    const int order = static_cast<int>(vars_.size());
    vars_[var.id()] = {order, std::move(name)};
  }
  void Unbind(const Var& var) { vars_.erase(var.id()); }

  std::string Print(const Index& index) const { return Sum(index).text; }

  std::string List(const std::vector<Index>& indices) const {
    std::vector<std::string> parts;
    parts.reserve(indices.size());
    for (const Index& index : indices) parts.push_back(Print(index));
    return Cat("[", absl::StrJoin(parts, ", "), "]");
  }

  // `index >= 0`, with the variables on the left.
  std::string Condition(const Index& index) const {
    Index moving;
    std::optional<Piece> first;
    for (const Index::Term& term : index.terms()) {
      const Piece piece = Product(term);
      if (piece.order == kNoVariable) continue;
      moving = moving + Index(term);
      if (!first || piece < *first) first = piece;
    }
    if (!first) moving = index - index.constant_term();
    const Index fixed = index - moving;
    if (!first || !first->negative) return Cat(Print(moving), " >= ", Print(-fixed));
    const bool strict = !(fixed + 1).overflowed();
    return Cat(Print(-moving), strict ? " < " : " <= ", Print(strict ? fixed + 1 : fixed));
  }

 private:
  static constexpr int kNoVariable = 1 << 30;

  struct Piece {
    int order = kNoVariable;  // Of its first variable.
    std::string text;
    bool negative = false;
    friend auto operator<=>(const Piece&, const Piece&) = default;
  };

  Piece Sum(const Index& index) const {
    std::vector<Piece> terms;
    for (const Index::Term& term : index.terms()) terms.push_back(Product(term));
    std::ranges::sort(terms);
    Piece sum{.order = terms.empty() ? kNoVariable : terms[0].order};
    if (const int64_t constant = index.constant_term(); constant != 0 || terms.empty()) {
      terms.push_back({kNoVariable, Cat(std::abs(constant)), constant < 0});
    }
    const auto positive = std::ranges::find(terms, false, &Piece::negative);
    if (positive != terms.end()) std::rotate(terms.begin(), positive, positive + 1);
    for (const Piece& term : terms) {
      if (!sum.text.empty()) {
        sum.text += Cat(term.negative ? " - " : " + ", term.text);
      } else if (term.negative && term.text.find_first_of("/%") != std::string::npos) {
        sum.text = Cat("-(", term.text, ")");
      } else {
        sum.text = Cat(term.negative ? "-" : "", term.text);
      }
    }
    return sum;
  }

  // The text is without the sign.
  Piece Product(const Index::Term& term) const {
    const int64_t scale = std::abs(term.coefficient);
    const bool alone = scale == 1 && term.factors.size() == 1;
    std::vector<Piece> factors;
    for (const AtomRef& atom : term.factors) {
      Piece& factor = factors.emplace_back(Factor(*atom));
      if (atom->is_division() && !alone) factor.text = Cat("(", factor.text, ")");
    }
    std::ranges::sort(factors);
    Piece product{factors[0].order, scale == 1 ? "" : Cat(scale), term.coefficient < 0};
    for (const Piece& factor : factors) {
      product.text += Cat(product.text.empty() ? "" : " * ", factor.text);
    }
    return product;
  }

  Piece Factor(const Atom& atom) const {
    if (atom.kind == Atom::Kind::kSymbol) return {kNoVariable, SpellName(atom.name)};
    if (atom.kind == Atom::Kind::kVar) {
      const auto bound = vars_.find(atom.id);
      return bound == vars_.end() ? Piece{0, SpellName(atom.name)} : bound->second;
    }
    Piece a = Sum(atom.a);
    Piece b = Sum(atom.b);
    const int order = std::min(a.order, b.order);
    if (atom.is_division()) {
      return {order, Cat(Grouped(atom.a, a.text), atom.kind == Atom::Kind::kDiv ? " / " : " % ",
                         Grouped(atom.b, b.text))};
    }
    if (atom.a.is_constant() || (!atom.b.is_constant() && b < a)) std::swap(a, b);
    return {order, Cat(atom.kind == Atom::Kind::kMin ? "min(" : "max(", a.text, ", ", b.text, ")")};
  }

  static std::string Grouped(const Index& index, const std::string& text) {
    const Atom* atom = index.AsAtom();
    const bool whole = index.is_constant() || (atom != nullptr && !atom->is_division());
    return whole ? text : Cat("(", text, ")");
  }

  absl::flat_hash_map<int64_t, Piece> vars_;
};

std::string TypeText(const Tensor& tensor) {
  return Cat(TypeName(tensor.type), IndexPrinter().List(tensor.shape));
}

std::string LiteralText(const ExprNode& node) {
  if (node.type == Type::kBool) return node.integer != 0 ? "true" : "false";
  return IsFloat(node.type) ? FormatReal(node.real, node.type)
                            : FormatInteger(node.integer, node.type);
}

// Whether `when` is what PaddedRead makes.
bool IsPadding(const Expr& when) {
  const Expr& read = when->operands[0];
  if (read->op != Op::kRead) return false;
  const Expr padded = PaddedRead(read->tensor, read->indices, when->operands[1]);
  return padded->op == Op::kWhen && padded->indices == when->indices &&
         padded->operands[1].get() == when->operands[1].get();
}

// Works in two passes. The first merges equal nodes into parts and finds the scope of each: the
// innermost reduction or lookup whose variables it uses, or else the stage. The second writes a
// part that is used twice in the `where` of its scope, and any other in place.
class StagePrinter {
 public:
  explicit StagePrinter(const std::set<std::string>& symbols) : symbols_(symbols) {}

  // What follows the stage's name.
  std::string Print(const Stage& stage) {
    const std::vector<std::string> axes = OpenScope(stage.axes);
    const int body = Collect(stage.body);
    NameParts();
    text_ = Cat("[", absl::StrJoin(axes, ", "), "]: ", TypeText(stage.tensor), " = ");
    WriteScope(0, body, "\n  where ", ",\n        ");
    return std::move(text_);
  }

 private:
  struct Part {
    Op op;
    Type type;
    // A leaf's text, or the start of a call that has more than values among its arguments.
    std::string head;
    std::vector<int> operands;
    int inner_scope = 0;   // The one that a reduction or lookup opens.
    std::set<int> scopes;  // Whose variables it uses; always with the stage's, which is 0.
    int height = 1;
    int uses = 0;
    std::string name;  // Empty if it is written in place.

    int scope() const { return *scopes.rbegin(); }
  };
  struct Scope {
    bool open = true;
    int height = 0;
    std::vector<int> named_parts;
  };

  std::vector<std::string> OpenScope(const std::vector<Var>& vars) {
    std::vector<std::string> names;
    for (const Var& var : vars) {
      const std::string hint = IsPlainName(var.name()) ? var.name() : "i";
      std::string name = hint;
      for (int n = 1; symbols_.contains(name) || live_names_.contains(name); ++n) {
        name = Cat(hint, "_", n);
      }
      live_names_.insert(name);
      all_names_.insert(name);
      var_scopes_[var.id()] = static_cast<int>(scopes_.size());
      indices_.Bind(var, name);
      names.push_back(std::move(name));
    }
    scopes_.emplace_back();
    return names;
  }

  void CollectBinder(const ExprNode& node, Part& part) {
    const bool lookup = node.op == Op::kLookup;
    if (lookup) part.operands.push_back(Collect(node.operands[0]));
    part.inner_scope = static_cast<int>(scopes_.size());
    const std::vector<std::string> names = OpenScope(node.vars);
    part.head = Cat(lookup ? "lookup" : Spelling(node.op), "(");
    for (size_t i = 0; i < names.size(); ++i) {
      part.head += Cat(names[i], " < ", indices_.Print(node.vars[i].extent()), ", ");
    }
    part.operands.push_back(Collect(node.operands.back()));
    for (size_t i = 0; i < names.size(); ++i) {
      live_names_.erase(names[i]);
      var_scopes_.erase(node.vars[i].id());
      indices_.Unbind(node.vars[i]);
    }
    scopes_[part.inner_scope].open = false;
    part.height = scopes_[part.inner_scope].height + 3;
  }

  void NoteScopes(const std::vector<Index>& indices, Part& part) const {
    std::set<Var> vars;
    for (const Index& index : indices) index.CollectVars(vars);
    for (const Var& var : vars) {
      const auto binding = var_scopes_.find(var.id());
      if (binding != var_scopes_.end()) part.scopes.insert(binding->second);
    }
  }

  std::string ReadText(const ExprNode& read) const {
    return Cat(SpellName(read.tensor.name), indices_.List(read.indices));
  }

  Part Describe(const Expr& expr) {
    Part part{.op = expr->op, .type = expr->type, .scopes = {0}};
    NoteScopes(expr->indices, part);
    std::span<const Expr> operands = expr->operands;
    if (!expr->vars.empty()) {
      CollectBinder(*expr, part);
      return part;
    }
    if (expr->op == Op::kLiteral) part.head = LiteralText(*expr);
    if (expr->op == Op::kIndex) part.head = Cat("index(", indices_.Print(expr->indices[0]), ")");
    if (expr->op == Op::kRead) part.head = ReadText(*expr);
    if (expr->op == Op::kWhen && IsPadding(expr)) {
      NoteScopes(operands[0]->indices, part);
      part.head = Cat("pad(", ReadText(*operands[0]), ", ");
      operands = operands.subspan(1);
    } else if (expr->op == Op::kWhen) {
      std::vector<std::string> conditions;
      for (const Index& index : expr->indices) conditions.push_back(indices_.Condition(index));
      part.head = Cat("when(", absl::StrJoin(conditions, " && "), ", ");
    }
    for (const Expr& operand : operands) part.operands.push_back(Collect(operand));
    return part;
  }

  int Collect(const Expr& expr) {
    // Two reductions may bind one variable and share nodes. Each then gets its own parts.
    const auto known = by_node_.find(expr.get());
    if (known != by_node_.end() && scopes_[parts_[known->second].scope()].open) {
      return known->second;
    }
    Part part = Describe(expr);
    for (const int operand : part.operands) {
      const Part& below = parts_[operand];
      part.scopes.insert(below.scopes.begin(), below.scopes.end());
      if (below.height <= kMaxInlineHeight) part.height = std::max(part.height, below.height + 1);
    }
    if (part.inner_scope != 0) part.scopes.erase(part.inner_scope);
    const auto [entry, added] = by_content_.try_emplace(
        std::tuple(part.op, part.type, part.head, part.operands, part.scope(), part.inner_scope),
        static_cast<int>(parts_.size()));
    if (added) {
      for (const int operand : part.operands) ++parts_[operand].uses;
      Scope& scope = scopes_[part.scope()];
      scope.height = std::max(scope.height, part.height);
      parts_.push_back(std::move(part));
    }
    return by_node_[expr.get()] = entry->second;
  }

  void NameParts() {
    int count = 0;
    for (size_t id = 0; id < parts_.size(); ++id) {
      Part& part = parts_[id];
      const bool deep = part.uses == 1 && part.height > kMaxInlineHeight;
      if (part.operands.empty() || (part.uses < 2 && !deep)) continue;
      do {
        part.name = Cat("t", ++count);
      } while (symbols_.contains(part.name) || all_names_.contains(part.name));
      scopes_[part.scope()].named_parts.push_back(static_cast<int>(id));
    }
  }

  void WriteScope(int scope, int body, std::string_view start, std::string_view separator) {
    WriteUse(body, 0);
    for (const int id : scopes_[scope].named_parts) {
      text_ += Cat(std::exchange(start, separator), parts_[id].name, " = ");
      WritePart(parts_[id]);
    }
  }

  static int Precedence(const Part& part) {
    if (part.op == Op::kNeg || part.op == Op::kNot) return kPrefixPrecedence;
    const int infix = InfixPrecedence(Spelling(part.op));
    return infix != 0 ? infix : kPrefixPrecedence + 1;
  }

  // A literal is written with its type, unless `type_is_known` from the other operand.
  void WriteUse(int id, int lowest_precedence, bool type_is_known = false) {
    const Part& part = parts_[id];
    if (!part.name.empty()) {
      text_ += part.name;
    } else if (part.op == Op::kLiteral && !type_is_known && part.type != Type::kBool) {
      text_ += Cat(TypeName(part.type), "(", part.head, ")");
    } else if (Precedence(part) < lowest_precedence) {
      text_ += '(';
      WritePart(part);
      text_ += ')';
    } else {
      WritePart(part);
    }
  }

  // The last two operands, which have one type.
  void WritePair(const Part& part, int left, std::string_view between, int right) {
    const int a = part.operands[part.operands.size() - 2];
    const int b = part.operands.back();
    WriteUse(a, left, parts_[b].op != Op::kLiteral);
    text_ += between;
    WriteUse(b, right, true);
  }

  void WritePart(const Part& part) {
    const int precedence = Precedence(part);
    if (part.operands.empty()) {
      text_ += part.head;
    } else if (precedence == kPrefixPrecedence) {
      text_ += Spelling(part.op);
      WriteUse(part.operands[0], precedence + 1);
    } else if (precedence < kPrefixPrecedence) {
      WritePair(part, precedence == kComparisonPrecedence ? precedence + 1 : precedence,
                Cat(" ", Spelling(part.op), " "), precedence + 1);
    } else {
      WriteCall(part);
    }
  }

  void WriteCall(const Part& part) {
    std::string_view name = part.op == Op::kCast ? TypeName(part.type) : Spelling(part.op);
    if (part.op == Op::kSelect) name = "select";
    text_ += part.head.empty() ? Cat(name, "(") : part.head;
    if (part.op == Op::kSelect || part.op == Op::kLookup) {
      WriteUse(part.operands[0], 0);
      text_ += ", ";
    }
    if (part.inner_scope != 0) {
      WriteScope(part.inner_scope, part.operands.back(), " where ", ", ");
    } else if (part.operands.size() == 1) {
      WriteUse(part.operands[0], 0, part.op == Op::kWhen);
    } else {
      // Without parentheses, max(t1 < x, y) would be a reduction.
      WritePair(part, IsBinary(part.op) ? kComparisonPrecedence + 1 : 0, ", ", 0);
    }
    text_ += ')';
  }

  const std::set<std::string>& symbols_;
  IndexPrinter indices_;
  absl::flat_hash_map<int64_t, int> var_scopes_;
  absl::flat_hash_set<std::string> live_names_;
  absl::flat_hash_set<std::string> all_names_;
  std::vector<Scope> scopes_;
  std::vector<Part> parts_;  // Each after its operands.
  absl::flat_hash_map<const ExprNode*, int> by_node_;
  std::map<std::tuple<Op, Type, std::string, std::vector<int>, int, int>, int> by_content_;
  std::string text_;
};

template <typename Names>
std::string NameList(std::string_view keyword, const Names& names) {
  const auto spell = [](std::string* out, const std::string& name) { *out += SpellName(name); };
  return Cat(keyword, " ", absl::StrJoin(names, ", ", spell), "\n");
}

}  // namespace

std::string ToString(const Program& program) {
  const std::set<std::string> symbols = Symbols(program);
  std::set<std::string> declared;
  std::string text;
  for (const Operand& operand : program.operands) {
    for (const Extent& extent : operand.tensor.shape) extent.CollectSymbols(declared);
    text += Cat(operand.constant ? "const " : "input ", SpellName(operand.tensor.name), ": ",
                TypeText(operand.tensor));
    if (operand.values) {
      text += Cat(" in ", FormatReal(operand.values->lowest, Type::kF64), "..",
                  FormatReal(operand.values->highest, Type::kF64));
    }
    if (operand.exact_in) text += Cat(" as ", TypeName(*operand.exact_in));
    if (operand.mostly_small) text += " small";
    text += operand.sources.empty() ? "\n" : NameList(" from", operand.sources);
  }
  std::vector<std::string> undeclared;
  std::ranges::set_difference(symbols, declared, std::back_inserter(undeclared));
  if (!undeclared.empty()) text += NameList("dim", undeclared);

  const absl::flat_hash_set<std::string> outputs(program.outputs.begin(), program.outputs.end());
  std::vector<std::string> outputs_in_order;
  for (const Stage& stage : program.stages) {
    const bool output = outputs.contains(stage.tensor.name);
    if (output) outputs_in_order.push_back(stage.tensor.name);
    text += Cat(output ? "output " : "let ", SpellName(stage.tensor.name),
                StagePrinter(symbols).Print(stage), "\n");
  }
  if (outputs_in_order != program.outputs) text += NameList("outputs", program.outputs);
  return text;
}

}  // namespace whet
