#include "compiler/ir/text/elaborate.h"

#include <algorithm>

#include "compiler/ir/limits.h"
#include "compiler/ir/text/number_text.h"

namespace whet::parsing {
namespace {

using SyntaxKind = Syntax::Kind;

// For a whole text, where a node costs kNodeWork and an atom of an index 1. Without it a short text
// could take long, since an alias is elaborated again at each use.
constexpr int64_t kMaxParseWork = 10'000'000;
constexpr int kNodeWork = 8;

bool IsComparison(const Syntax& syntax) {
  return syntax.kind == SyntaxKind::kInfix && InfixPrecedence(syntax.text) == kComparisonPrecedence;
}

// The `a < b` of `a < b < c`.
bool IsChained(const Syntax& operand) { return IsComparison(operand) && !operand.parenthesized; }

// Whether `syntax` has the form `k < N`.
bool IsRange(const Syntax& syntax) {
  return IsChained(syntax) && syntax.text == "<" && syntax.children[0].kind == SyntaxKind::kName;
}

// Whether `call` is such as max(a, b), and not the reduction of the same name.
bool IsPairwise(const Syntax& call) {
  return call.children.size() == 2 && FindOperator(call.text, 2) && !IsRange(call.children[0]);
}

bool IsMinOrMax(const Syntax& call) {
  return (call.text == "min" || call.text == "max") && IsPairwise(call);
}

absl::StatusOr<Expr> NumberAs(const Syntax& number, Type type) {
  if (IsFloat(type)) {
    if (const auto value = ParseReal(number.text, type)) return Literal(type, *value);
  } else if (type == Type::kBool) {
    return ErrorAt(number.position, "expected true or false, found ", number.text);
  } else if (!IsWholeNumber(number.text)) {
    return ErrorAt(number.position, number.text, " is not a whole number, and is used as ",
                   TypeName(type), "; cast the other operand, as in f32(x)");
  } else if (const auto value = ParseInteger(number.text, type)) {
    return IntegerLiteral(type, *value);
  }
  return ErrorAt(number.position, number.text, " does not fit in ", TypeName(type));
}

absl::Status CheckAccepts(const Syntax& syntax, Op op, Type type) {
  if (Accepts(op, type)) return absl::OkStatus();
  const bool logical = op == Op::kNot || op == Op::kAnd || op == Op::kOr;
  return ErrorAt(syntax.position, "'", syntax.text, "' is not defined on ", TypeName(type),
                 "; cast first, as in ",
                 logical         ? "bool"
                 : IsBitwise(op) ? "i32"
                                 : "f32",
                 "(x)");
}

absl::Status CheckArguments(const Syntax& call, size_t count, std::string_view form) {
  if (call.children.size() == count) return absl::OkStatus();
  return ErrorAt(call.position, "expected ", call.text, "(", form, ")");
}

}  // namespace

// Counts one level of recursion for as long as it lives.
class Elaborator::Nested {
 public:
  explicit Nested(Elaborator& owner) : nesting_(owner.nesting_) { ++nesting_; }
  Nested(const Nested&) = delete;
  Nested& operator=(const Nested&) = delete;
  ~Nested() { --nesting_; }

 private:
  int& nesting_;
};

absl::Status Elaborator::Charge(const Syntax& syntax, int64_t work) {
  if (nesting_ > 2 * kMaxTextNesting) {
    return ErrorAt(syntax.position, "definitions nest too deeply, or one refers to itself");
  }
  if (declarations_.time.IsSpent()) {
    return ErrorAt(syntax.position, "the program's indices take too long to simplify");
  }
  declarations_.work += work;
  if (declarations_.work <= kMaxParseWork) return absl::OkStatus();
  return ErrorAt(syntax.position, "the program is too large when its definitions are written out");
}

absl::Status Elaborator::Bind(const std::string& name, TextPosition position, Local local) {
  if (declarations_.symbols.contains(name)) {
    return ErrorAt(position, SpellName(name), " is already the name of a dimension");
  }
  if (locals_.insert({name, std::move(local)}).second) return absl::OkStatus();
  return ErrorAt(position, SpellName(name), " is already in use here");
}

absl::StatusOr<Var> Elaborator::BindVar(const std::string& name, TextPosition position,
                                        Extent extent) {
  if (++live_vars_ > kMaxLiveVariables) {
    return ErrorAt(position, "more than ", kMaxLiveVariables, " variables are in use at once");
  }
  Var var(name, std::move(extent));
  WHET_RETURN_IF_ERROR(Bind(name, position, var));
  return var;
}

void Elaborator::Unbind(const std::string& name) {
  if (std::holds_alternative<Var>(locals_.at(name))) --live_vars_;
  locals_.erase(name);
}

const Elaborator::Local* Elaborator::FindLocal(const std::string& name) const {
  const auto found = locals_.find(name);
  return found == locals_.end() ? nullptr : &found->second;
}

Elaborator::Sort Elaborator::SortOf(const Syntax& syntax) {
  if (syntax.kind == SyntaxKind::kNumber) {
    return IsWholeNumber(syntax.text) ? Sort::kIndex : Sort::kUntyped;
  }
  if (syntax.kind == SyntaxKind::kName) {
    if (const Local* local = FindLocal(syntax.text)) {
      if (const auto* alias = std::get_if<Alias>(local)) return alias->sort;
      return std::holds_alternative<Var>(*local) ? Sort::kIndex : Sort::kTyped;
    }
    // An undeclared name may be the variable of a reduction that has not been entered.
    const auto tensor = declarations_.tensors.find(syntax.text);
    const bool scalar = tensor != declarations_.tensors.end() && tensor->second.shape.empty();
    return scalar && !declarations_.symbols.contains(syntax.text) ? Sort::kTyped : Sort::kIndex;
  }
  if (const auto known = sorts_.find(&syntax); known != sorts_.end()) return known->second;
  Sort sort = Sort::kTyped;
  if (syntax.kind == SyntaxKind::kCall) {
    sort = SortOfCall(syntax);
  } else if (syntax.kind == SyntaxKind::kPrefix && syntax.text == "-") {
    sort = SortOf(syntax.children[0]);
  } else if (syntax.kind == SyntaxKind::kInfix &&
             InfixPrecedence(syntax.text) > kComparisonPrecedence) {
    sort = std::max(SortOf(syntax.children[0]), SortOf(syntax.children[1]));
  }
  return sorts_[&syntax] = sort;
}

Elaborator::Sort Elaborator::SortOfCall(const Syntax& call) {
  if (call.children.empty() || ParseType(call.text) || call.text == "index" || call.text == "pad") {
    return Sort::kTyped;
  }
  std::span<const Syntax> values = call.children;
  Sort sort = Sort::kUntyped;
  if (IsMinOrMax(call)) {
    sort = Sort::kIndex;
  } else if (call.text == "select" || call.text == "when") {
    values = values.subspan(1);
  } else if (call.text == "lookup" || (FindReduction(call.text) && !IsPairwise(call))) {
    values = values.last(1);
  }
  for (const Syntax& value : values) sort = std::max(sort, SortOf(value));
  return sort;
}

// The recursion is shallow: only the few nodes that one piece of syntax makes are not yet cached.
absl::StatusOr<int> Elaborator::DepthOf(const Syntax& syntax, const Expr& expr) {
  if (const auto known = depths_.find(expr.get()); known != depths_.end()) {
    return known->second.second;
  }
  int depth = 1;
  for (const Expr& operand : expr->operands) {
    WHET_ASSIGN_OR_RETURN(const int below, DepthOf(syntax, operand));
    depth = std::max(depth, below + 1);
  }
  if (depth > kMaxExprDepth || depths_.size() >= kMaxStageNodes) {
    return ErrorAt(syntax.position, "a stage may have ", kMaxStageNodes, " operations, nested ",
                   kMaxExprDepth, " deep; split this one with `let`");
  }
  depths_.emplace(expr.get(), std::pair(expr, depth));
  return depth;
}

absl::StatusOr<Index> Elaborator::ToIndex(const Syntax& syntax) {
  const Nested nested(*this);
  WHET_RETURN_IF_ERROR(Charge(syntax, 1));
  WHET_ASSIGN_OR_RETURN(
      Index index, syntax.kind == SyntaxKind::kName ? NamedIndex(syntax) : IndexOperation(syntax));
  const absl::StatusOr<int> atoms = MeasureIndex(index);
  if (!atoms.ok()) return ErrorAt(syntax.position, atoms.status().message());
  WHET_RETURN_IF_ERROR(Charge(syntax, *atoms));
  return index;
}

absl::StatusOr<Index> Elaborator::NamedIndex(const Syntax& name) {
  if (const Local* local = FindLocal(name.text)) {
    if (const auto* var = std::get_if<Var>(local)) return Index(*var);
    if (const auto* alias = std::get_if<Alias>(local)) return ToIndex(*alias->syntax);
    return ErrorAt(name.position, SpellName(name.text), " is a value, and an index is needed here");
  }
  if (declaring_) declarations_.symbols.insert(name.text);
  if (declarations_.symbols.contains(name.text)) return Index::Symbol(name.text);
  if (declarations_.tensors.contains(name.text)) {
    return ErrorAt(name.position, SpellName(name.text), " is a tensor; an element is ",
                   SpellName(name.text), "[...]");
  }
  return ErrorAt(name.position, "unknown name ", SpellName(name.text),
                 ": it is not an axis, a reduction's variable or a dimension");
}

absl::StatusOr<Index> Elaborator::IndexOperation(const Syntax& syntax) {
  if (syntax.kind == SyntaxKind::kNumber && IsWholeNumber(syntax.text)) {
    const int64_t value = ParseWholeNumber(syntax.text).value_or(Index::kLimit);
    return Index(std::clamp(value, -Index::kLimit, Index::kLimit));
  }
  if (syntax.kind == SyntaxKind::kPrefix && syntax.text == "-") {
    WHET_ASSIGN_OR_RETURN(const Index operand, ToIndex(syntax.children[0]));
    return -operand;
  }
  const std::string& op = syntax.text;
  if (!(syntax.kind == SyntaxKind::kInfix && InfixPrecedence(op) > kComparisonPrecedence) &&
      !(syntax.kind == SyntaxKind::kCall && IsMinOrMax(syntax))) {
    return ErrorAt(syntax.position,
                   "expected an index: whole numbers, variables and dimensions, combined with "
                   "+, -, *, /, %, min and max");
  }
  WHET_ASSIGN_OR_RETURN(const Index a, ToIndex(syntax.children[0]));
  WHET_ASSIGN_OR_RETURN(const Index b, ToIndex(syntax.children[1]));
  if (op == "+") return a + b;
  if (op == "-") return a - b;
  if (op == "min") return Min(a, b);
  if (op == "max") return Max(a, b);
  if (op == "*") {
    WHET_RETURN_IF_ERROR(Charge(syntax, static_cast<int64_t>(a.terms().size() * b.terms().size())));
    return a * b;
  }
  if (b.is_constant() && b.constant_term() <= 0) {
    return ErrorAt(syntax.position, "the divisor of an index must be positive");
  }
  return op == "/" ? FloorDiv(a, b) : FloorMod(a, b);
}

absl::StatusOr<Extent> Elaborator::ToExtent(const Syntax& syntax) {
  WHET_ASSIGN_OR_RETURN(Extent extent, ToIndex(syntax));
  std::set<Var> vars;
  extent.CollectVars(vars);
  if (!vars.empty()) {
    return ErrorAt(syntax.position, "an extent cannot depend on the variable ",
                   SpellName(vars.begin()->name()), "; take the whole range and use when(...)");
  }
  if (extent.is_constant() && extent.constant_term() < 0) {
    return ErrorAt(syntax.position,
                   "an extent cannot be negative; write a name for one that varies");
  }
  return extent;
}

absl::StatusOr<Extent> Elaborator::DeclareExtent(const Syntax& syntax) {
  declaring_ = true;
  absl::StatusOr<Extent> extent = ToExtent(syntax);
  declaring_ = false;
  return extent;
}

absl::Status Elaborator::AddConditions(const Syntax& syntax, std::vector<Index>& non_negative) {
  if (syntax.kind == SyntaxKind::kInfix && syntax.text == "&&") {
    WHET_RETURN_IF_ERROR(AddConditions(syntax.children[0], non_negative));
    return AddConditions(syntax.children[1], non_negative);
  }
  if (!IsComparison(syntax) || syntax.text == "!=" || SortOf(syntax.children[1]) == Sort::kTyped ||
      (!IsChained(syntax.children[0]) && SortOf(syntax.children[0]) == Sort::kTyped)) {
    return ErrorAt(syntax.position,
                   "`when` compares indices with <, <=, >, >= or ==, joined by &&; "
                   "`select` takes any condition");
  }
  const Syntax* left = syntax.children.data();
  if (IsChained(*left)) {
    WHET_RETURN_IF_ERROR(AddConditions(*left, non_negative));
    left = &left->children[1];
  }
  WHET_ASSIGN_OR_RETURN(const Index a, ToIndex(*left));
  WHET_ASSIGN_OR_RETURN(const Index b, ToIndex(syntax.children[1]));
  const int strict = syntax.text.size() == 1 ? 1 : 0;
  if (syntax.text[0] != '<') non_negative.push_back(a - b - strict);
  if (syntax.text[0] != '>') non_negative.push_back(b - a - strict);
  const absl::Status size = MeasureIndex(non_negative.back()).status();
  return size.ok() ? size : ErrorAt(syntax.position, size.message());
}

absl::StatusOr<Var> Elaborator::BindRange(const Syntax& range) {
  if (!IsRange(range)) {
    return ErrorAt(range.position, "expected a variable and its extent, as in k < 64");
  }
  WHET_ASSIGN_OR_RETURN(Extent extent, ToExtent(range.children[1]));
  return BindVar(range.children[0].text, range.children[0].position, std::move(extent));
}

absl::StatusOr<Expr> Elaborator::ToValue(const Syntax& syntax, Type wanted) {
  const Nested nested(*this);
  WHET_RETURN_IF_ERROR(Charge(syntax, kNodeWork));
  WHET_ASSIGN_OR_RETURN(Expr value, Dispatch(syntax, wanted));
  WHET_RETURN_IF_ERROR(DepthOf(syntax, value).status());
  return value;
}

absl::StatusOr<Expr> Elaborator::Dispatch(const Syntax& syntax, Type wanted) {
  if (syntax.kind == SyntaxKind::kNumber) return NumberAs(syntax, wanted);
  if (syntax.kind == SyntaxKind::kName) return NamedValue(syntax, wanted);
  // An index divides in the same way whether it ends up in brackets or in an integer.
  if (IsInteger(wanted) && SortOf(syntax) == Sort::kIndex) return CastCall(syntax, wanted);
  switch (syntax.kind) {
    case SyntaxKind::kBoolean:
      return IntegerLiteral(Type::kBool, syntax.text == "true" ? 1 : 0);
    case SyntaxKind::kRead:
      return ReadOrPad(syntax, nullptr);
    case SyntaxKind::kWhere:
      return Where(syntax, wanted);
    default:
      return IsComparison(syntax) ? Comparison(syntax) : Call(syntax, wanted);
  }
}

absl::StatusOr<std::pair<Expr, Expr>> Elaborator::ToPair(const Syntax& parent, const Syntax& a,
                                                         const Syntax& b, Type wanted) {
  const bool b_leads = SortOf(a) != Sort::kTyped && SortOf(b) == Sort::kTyped;
  WHET_ASSIGN_OR_RETURN(Expr first, ToValue(b_leads ? b : a, wanted));
  WHET_ASSIGN_OR_RETURN(Expr second, ToValue(b_leads ? a : b, first->type));
  if (b_leads) std::swap(first, second);
  if (first->type != second->type) {
    return ErrorAt(parent.position, "'", parent.text, "' is given ", TypeName(first->type), " and ",
                   TypeName(second->type), "; cast one of them, as in ",
                   TypeName(std::max(first->type, second->type)), "(x)");
  }
  return std::pair(std::move(first), std::move(second));
}

absl::StatusOr<Expr> Elaborator::NamedValue(const Syntax& name, Type wanted) {
  if (const Local* local = FindLocal(name.text)) {
    if (const auto* value = std::get_if<Expr>(local)) return *value;
    if (const auto* alias = std::get_if<Alias>(local)) return ToValue(*alias->syntax, wanted);
  } else if (SortOf(name) == Sort::kTyped) {
    return ReadOrPad(name, nullptr);
  }
  return CastCall(name, wanted == Type::kBool ? Type::kI64 : wanted);
}

absl::StatusOr<Expr> Elaborator::Operation(const Syntax& syntax, Op op, Type wanted) {
  if (IsUnary(op)) {
    WHET_ASSIGN_OR_RETURN(Expr operand, ToValue(syntax.children[0], wanted));
    WHET_RETURN_IF_ERROR(CheckAccepts(syntax, op, operand->type));
    return Unary(op, std::move(operand));
  }
  WHET_ASSIGN_OR_RETURN(const auto pair,
                        ToPair(syntax, syntax.children[0], syntax.children[1], wanted));
  WHET_RETURN_IF_ERROR(CheckAccepts(syntax, op, pair.first->type));
  return Binary(op, pair.first, pair.second);
}

absl::StatusOr<Expr> Elaborator::Comparison(const Syntax& syntax) {
  const Syntax& a = syntax.children[0];
  const Syntax& b = syntax.children[1];
  if (IsChained(a)) return ErrorAt(syntax.position, "join comparisons of values with &&");
  const bool indices = SortOf(a) == Sort::kIndex && SortOf(b) == Sort::kIndex;
  WHET_ASSIGN_OR_RETURN(auto pair, ToPair(syntax, a, b, indices ? Type::kI64 : Type::kF64));
  if (syntax.text[0] == '>') std::swap(pair.first, pair.second);
  Op op = syntax.text.size() == 1 ? Op::kLt : Op::kLe;
  if (syntax.text == "==" || syntax.text == "!=") op = Op::kEq;
  WHET_RETURN_IF_ERROR(CheckAccepts(syntax, op, pair.first->type));
  const Expr result = Binary(op, pair.first, pair.second);
  return syntax.text == "!=" ? Unary(Op::kNot, result) : result;
}

absl::StatusOr<Expr> Elaborator::Where(const Syntax& syntax, Type wanted) {
  const auto definitions = std::span(syntax.children).subspan(1);
  for (const Syntax& definition : definitions) {
    const Syntax& meaning = definition.children[0];
    Local local = Alias{&meaning, SortOf(meaning)};
    if (SortOf(meaning) == Sort::kTyped) {
      WHET_ASSIGN_OR_RETURN(local, ToValue(meaning, wanted));
    }
    WHET_RETURN_IF_ERROR(Bind(definition.text, definition.position, std::move(local)));
  }
  WHET_ASSIGN_OR_RETURN(Expr body, ToValue(syntax.children[0], wanted));
  for (const Syntax& definition : definitions) Unbind(definition.text);
  return body;
}

absl::StatusOr<Expr> Elaborator::ToPosition(const Syntax& syntax) {
  WHET_ASSIGN_OR_RETURN(Expr position, ToValue(syntax, Type::kI64));
  if (IsInteger(position->type)) return position;
  return ErrorAt(syntax.position, "an index must be an integer, and this is ",
                 TypeName(position->type));
}

absl::StatusOr<Elaborator::Access> Elaborator::ToAccess(const Syntax& read) {
  const auto found = declarations_.tensors.find(read.text);
  if (found == declarations_.tensors.end()) {
    return ErrorAt(read.position, "unknown tensor ", SpellName(read.text),
                   ": a stage reads only tensors declared before it");
  }
  Access access{.tensor = &found->second};
  const Shape& shape = access.tensor->shape;
  if (read.children.size() != shape.size()) {
    return ErrorAt(read.position, SpellName(read.text), " has rank ", shape.size(),
                   " but is given ", read.children.size(),
                   read.children.size() == 1 ? " index" : " indices");
  }
  for (size_t d = 0; d < shape.size(); ++d) {
    WHET_RETURN_IF_ERROR(Charge(read, static_cast<int64_t>(shape[d].terms().size())));
    if (SortOf(read.children[d]) == Sort::kTyped) {
      WHET_ASSIGN_OR_RETURN(Expr position, ToPosition(read.children[d]));
      access.lookups.emplace_back(Var("v", shape[d]), std::move(position));
      access.indices.emplace_back(access.lookups.back().first);
    } else {
      WHET_ASSIGN_OR_RETURN(access.indices.emplace_back(), ToIndex(read.children[d]));
    }
  }
  return access;
}

absl::StatusOr<Expr> Elaborator::ReadOrPad(const Syntax& read, const Syntax* fill) {
  WHET_ASSIGN_OR_RETURN(const Access access, ToAccess(read));
  const Tensor& tensor = *access.tensor;
  Expr value =
      reads_.try_emplace({tensor.name, access.indices}, Read(tensor, access.indices)).first->second;
  if (fill != nullptr) {
    if (!access.lookups.empty()) {
      return ErrorAt(read.position, "`pad` cannot guard an index that comes from a tensor");
    }
    WHET_ASSIGN_OR_RETURN(Expr outside, ToValue(*fill, tensor.type));
    if (outside->type != tensor.type) {
      return ErrorAt(fill->position, SpellName(tensor.name), " is ", TypeName(tensor.type),
                     " but its fill is ", TypeName(outside->type));
    }
    return PaddedRead(tensor, access.indices, std::move(outside));
  }
  for (size_t i = access.lookups.size(); i-- > 0;) {
    value = Lookup(access.lookups[i].first, access.lookups[i].second, value);
  }
  return value;
}

// A function, or an operator other than a comparison.
absl::StatusOr<Expr> Elaborator::Call(const Syntax& call, Type wanted) {
  const std::string& name = call.text;
  if (const std::optional<Op> op = FindReduction(name); op && !IsPairwise(call)) {
    return ReductionCall(call, *op, wanted);
  }
  if (const auto op = FindOperator(name, call.children.size())) return Operation(call, *op, wanted);
  if (const std::optional<Type> type = ParseType(name)) {
    WHET_RETURN_IF_ERROR(CheckArguments(call, 1, "value"));
    return CastCall(call.children[0], *type);
  }
  if (name == "select" || name == "when") return ChoiceCall(call, wanted);
  if (name == "lookup") return LookupCall(call, wanted);
  if (name == "index") {
    WHET_RETURN_IF_ERROR(CheckArguments(call, 1, "index"));
    WHET_ASSIGN_OR_RETURN(Index index, ToIndex(call.children[0]));
    return IndexValue(std::move(index));
  }
  if (name == "pad") {
    if (call.children.size() != 2 || call.children[0].kind != SyntaxKind::kRead) {
      return ErrorAt(call.position, "expected pad(X[...], fill)");
    }
    return ReadOrPad(call.children[0], &call.children[1]);
  }
  if (FindOperator(name, 1)) return CheckArguments(call, 1, "x");
  if (FindOperator(name, 2)) return CheckArguments(call, 2, "x, y");
  if (declarations_.tensors.contains(name)) {
    return ErrorAt(call.position, "a tensor is read with square brackets: ", SpellName(name),
                   "[...]");
  }
  return ErrorAt(call.position, "unknown function ", SpellName(name),
                 "; there are sum, prod, max, min, maximum, minimum, pad, when, select, lookup, "
                 "abs, floor, ceil, round, sqrt, exp, expm1, log, log1p, tanh, erf, erfc, sin, "
                 "cos, tan, atan, pow, bit_and, bit_or, bit_xor, shift_left, shift_right, and "
                 "casts such as f32(x)");
}

absl::StatusOr<Expr> Elaborator::CastCall(const Syntax& argument, Type type) {
  if (argument.kind == SyntaxKind::kNumber &&
      (IsFloat(type) || (IsInteger(type) && IsWholeNumber(argument.text)))) {
    return NumberAs(argument, type);
  }
  if (SortOf(argument) == Sort::kIndex) {
    WHET_ASSIGN_OR_RETURN(Index index, ToIndex(argument));
    return Cast(type, IndexValue(std::move(index)));
  }
  WHET_ASSIGN_OR_RETURN(Expr value, ToValue(argument, type == Type::kF32 ? type : Type::kF64));
  return Cast(type, std::move(value));
}

absl::StatusOr<Expr> Elaborator::ReductionCall(const Syntax& call, Op op, Type wanted) {
  if (call.children.size() < 2 || !IsRange(call.children[0])) {
    const bool pairwise = FindOperator(call.text, 2).has_value();
    return ErrorAt(call.position, "expected ", call.text, "(k < N, ..., value)",
                   pairwise ? Cat(" or ", call.text, "(x, y)") : "");
  }
  std::vector<Var> vars;
  for (const Syntax& range : std::span(call.children).first(call.children.size() - 1)) {
    WHET_ASSIGN_OR_RETURN(Var var, BindRange(range));
    vars.push_back(std::move(var));
  }
  WHET_ASSIGN_OR_RETURN(Expr body, ToValue(call.children.back(), wanted));
  for (const Var& var : vars) Unbind(var.name());
  WHET_RETURN_IF_ERROR(CheckAccepts(call, op, body->type));
  return Reduce(op, std::move(vars), std::move(body));
}

absl::StatusOr<Expr> Elaborator::ChoiceCall(const Syntax& call, Type wanted) {
  WHET_RETURN_IF_ERROR(CheckArguments(call, 3, "condition, if_true, if_false"));
  WHET_ASSIGN_OR_RETURN(const auto pair, ToPair(call, call.children[1], call.children[2], wanted));
  if (call.text == "when") {
    std::vector<Index> non_negative;
    WHET_RETURN_IF_ERROR(AddConditions(call.children[0], non_negative));
    if (non_negative.size() > kMaxConditions) {
      return ErrorAt(call.position, "a `when` may have ", kMaxConditions, " conditions");
    }
    return When(std::move(non_negative), pair.first, pair.second);
  }
  WHET_ASSIGN_OR_RETURN(Expr condition, ToValue(call.children[0], Type::kBool));
  if (condition->type != Type::kBool) {
    return ErrorAt(call.children[0].position, "a condition must be bool, and this is ",
                   TypeName(condition->type));
  }
  return Select(std::move(condition), pair.first, pair.second);
}

absl::StatusOr<Expr> Elaborator::LookupCall(const Syntax& call, Type wanted) {
  WHET_RETURN_IF_ERROR(CheckArguments(call, 3, "v < N, position, value"));
  WHET_ASSIGN_OR_RETURN(Expr position, ToPosition(call.children[1]));
  WHET_ASSIGN_OR_RETURN(Var var, BindRange(call.children[0]));
  WHET_ASSIGN_OR_RETURN(Expr body, ToValue(call.children[2], wanted));
  Unbind(var.name());
  return Lookup(std::move(var), std::move(position), std::move(body));
}

}  // namespace whet::parsing
