#include "compiler/ir/text/syntax.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "compiler/ir/limits.h"

namespace whet::parsing {
namespace {

constexpr std::pair<Op, std::string_view> kSpellings[] = {{Op::kSum, "sum"},
                                                          {Op::kProduct, "prod"},
                                                          {Op::kMaxOf, "max"},
                                                          {Op::kMinOf, "min"},
                                                          {Op::kNeg, "-"},
                                                          {Op::kAbs, "abs"},
                                                          {Op::kNot, "!"},
                                                          {Op::kFloor, "floor"},
                                                          {Op::kCeil, "ceil"},
                                                          {Op::kRound, "round"},
                                                          {Op::kSqrt, "sqrt"},
                                                          {Op::kExp, "exp"},
                                                          {Op::kLog, "log"},
                                                          {Op::kTanh, "tanh"},
                                                          {Op::kErf, "erf"},
                                                          {Op::kSin, "sin"},
                                                          {Op::kCos, "cos"},
                                                          {Op::kAdd, "+"},
                                                          {Op::kSub, "-"},
                                                          {Op::kMul, "*"},
                                                          {Op::kDiv, "/"},
                                                          {Op::kRem, "%"},
                                                          {Op::kMin, "min"},
                                                          {Op::kMax, "max"},
                                                          {Op::kPow, "pow"},
                                                          {Op::kEq, "=="},
                                                          {Op::kLt, "<"},
                                                          {Op::kLe, "<="},
                                                          {Op::kAnd, "&&"},
                                                          {Op::kOr, "||"},
                                                          {Op::kExpm1, "expm1"},
                                                          {Op::kLog1p, "log1p"},
                                                          {Op::kErfc, "erfc"},
                                                          {Op::kMaximumOf, "maximum"},
                                                          {Op::kMinimumOf, "minimum"},
                                                          {Op::kMaximum, "maximum"},
                                                          {Op::kMinimum, "minimum"},
                                                          {Op::kTan, "tan"},
                                                          {Op::kAtan, "atan"},
                                                          {Op::kBitAnd, "bit_and"},
                                                          {Op::kBitOr, "bit_or"},
                                                          {Op::kBitXor, "bit_xor"},
                                                          {Op::kShiftLeft, "shift_left"},
                                                          {Op::kShiftRight, "shift_right"}};

constexpr std::pair<Statement::Kind, std::string_view> kKeywords[] = {
    {Statement::Kind::kInput, "input"}, {Statement::Kind::kConst, "const"},
    {Statement::Kind::kLet, "let"},     {Statement::Kind::kOutput, "output"},
    {Statement::Kind::kDim, "dim"},     {Statement::Kind::kOutputs, "outputs"}};

// Indices take several nodes of syntax for each node of a stage.
constexpr int kMaxStatementNodes = 10 * kMaxStageNodes;

absl::Status NestedTooDeeply(TextPosition position) {
  return ErrorAt(position, "brackets and operators nest more than ", kMaxTextNesting,
                 " deep; name some parts with `where` or `let`");
}

// An initializer list would copy the trees.
template <typename... Trees>
std::vector<Syntax> Children(Trees... trees) {
  std::vector<Syntax> children;
  children.reserve(sizeof...(trees));
  (children.push_back(std::move(trees)), ...);
  return children;
}

void FindReads(const Syntax& syntax, std::string_view tensor, std::vector<TextPosition>& found) {
  if (syntax.kind == Syntax::Kind::kRead && syntax.text == tensor) found.push_back(syntax.position);
  for (const Syntax& child : syntax.children) FindReads(child, tensor, found);
}

}  // namespace

TextPosition Locate(std::string_view text, std::string_view tensor, std::string_view read) {
  SyntaxReader reader(text);
  while (true) {
    const absl::StatusOr<Statement> statement = reader.ReadStatement();
    if (!statement.ok()) return {};
    if (statement->kind > Statement::Kind::kOutput || statement->name.text != tensor) continue;
    std::vector<TextPosition> reads;
    FindReads(statement->body, read, reads);
    return reads.size() == 1 ? reads[0] : statement->name.position;
  }
}

int InfixPrecedence(std::string_view spelling) {
  constexpr std::pair<std::string_view, int> kLevels[] = {
      {"||", 1}, {"&&", 2}, {"<", 3}, {"<=", 3}, {">", 3}, {">=", 3}, {"==", 3},
      {"!=", 3}, {"+", 4},  {"-", 4}, {"*", 5},  {"/", 5}, {"%", 5}};
  for (const auto& [symbol, level] : kLevels) {
    if (symbol == spelling) return level;
  }
  return 0;
}

std::string_view Spelling(Op op) {
  for (const auto& [candidate, spelling] : kSpellings) {
    if (candidate == op) return spelling;
  }
  return "";
}

std::optional<Op> FindReduction(std::string_view spelling) {
  for (const auto& [op, text] : kSpellings) {
    if (text == spelling && IsReduction(op)) return op;
  }
  return std::nullopt;
}

std::optional<Op> FindOperator(std::string_view spelling, size_t operand_count) {
  for (const auto& [op, text] : kSpellings) {
    const bool fits = (operand_count == 1 && IsUnary(op)) || (operand_count == 2 && IsBinary(op));
    if (fits && text == spelling) return op;
  }
  return std::nullopt;
}

Token SyntaxReader::Advance() { return std::exchange(token_, lexer_.Next()); }

bool SyntaxReader::Accept(std::string_view spelling) {
  if (!token_.Is(spelling)) return false;
  Advance();
  return true;
}

absl::Status SyntaxReader::Expect(std::string_view spelling) {
  return Accept(spelling) ? absl::OkStatus() : Unexpected(Cat("'", spelling, "'"));
}

absl::Status SyntaxReader::Unexpected(std::string_view wanted) const {
  if (token_.kind == Token::Kind::kError) return ErrorAt(token_.position, token_.text);
  std::string found = Cat("'", token_.text, "'");
  if (token_.kind == Token::Kind::kQuotedName) found = SpellName(token_.text);
  if (done()) found = "the end of the text";
  return ErrorAt(token_.position, "expected ", wanted, ", found ", found);
}

absl::StatusOr<Token> SyntaxReader::ReadName() {
  if (!token_.is_name() || token_.Is("true") || token_.Is("false")) return Unexpected("a name");
  return Advance();
}

absl::StatusOr<std::vector<Token>> SyntaxReader::ReadNames() {
  std::vector<Token> names;
  do {
    WHET_ASSIGN_OR_RETURN(names.emplace_back(), ReadName());
  } while (Accept(","));
  return names;
}

absl::Status SyntaxReader::ReadTensorType(Statement& statement) {
  if (!Accept(":")) return Unexpected("':' and a type, such as f32[8, 16]");
  const std::optional<Type> type =
      token_.kind == Token::Kind::kName ? ParseType(token_.text) : std::nullopt;
  if (!type) return Unexpected("a type (f16, bf16, f32, f64, i8 to i64, u8 to u64, or bool)");
  Advance();
  statement.type = *type;
  if (Accept("[")) {
    WHET_ASSIGN_OR_RETURN(statement.shape, ReadList("]"));
  }
  return absl::OkStatus();
}

absl::Status SyntaxReader::ReadFacts(Statement& statement) {
  const TextPosition position = token_.position;
  const bool constant = statement.kind == Statement::Kind::kConst;
  if (Accept("small")) {
    statement.mostly_small = true;
    if (!constant || ByteSize(statement.type) > 1 || !IsInteger(statement.type)) {
      return ErrorAt(position, "only a const of i8 or u8 can be `small`");
    }
  } else if (Accept("as")) {
    if (!constant || statement.type != Type::kF32) {
      return ErrorAt(position, "only a const of f32 can be stored `as` another type");
    }
    if (!token_.Is("f16") && !token_.Is("bf16")) return Unexpected("f16 or bf16");
    statement.exact_in = ParseType(Advance().text);
  }
  return absl::OkStatus();
}

absl::StatusOr<Statement> SyntaxReader::ReadStatement() {
  using Kind = Statement::Kind;
  const auto* keyword = std::ranges::find_if(
      kKeywords, [this](const auto& entry) { return token_.Is(entry.second); });
  if (keyword == std::end(kKeywords)) {
    return Unexpected("a statement: input, const, let (an intermediate tensor) or output");
  }
  nodes_ = 0;
  Statement statement{.kind = keyword->first, .name = Advance()};
  if (statement.kind == Kind::kDim || statement.kind == Kind::kOutputs) {
    WHET_ASSIGN_OR_RETURN(statement.names, ReadNames());
  } else if (statement.kind == Kind::kInput || statement.kind == Kind::kConst) {
    WHET_ASSIGN_OR_RETURN(statement.name, ReadName());
    WHET_RETURN_IF_ERROR(ReadTensorType(statement));
    if (Accept("in")) {
      WHET_ASSIGN_OR_RETURN(statement.values.emplace_back(), ReadOperand());
      WHET_RETURN_IF_ERROR(Expect(".."));
      WHET_ASSIGN_OR_RETURN(statement.values.emplace_back(), ReadOperand());
    }
    WHET_RETURN_IF_ERROR(ReadFacts(statement));
    if (statement.kind == Kind::kInput && Accept("from")) {
      WHET_ASSIGN_OR_RETURN(statement.names, ReadNames());
    }
  } else {
    WHET_ASSIGN_OR_RETURN(statement.name, ReadName());
    if (Accept("[") && !Accept("]")) {
      WHET_ASSIGN_OR_RETURN(statement.names, ReadNames());
      WHET_RETURN_IF_ERROR(Expect("]"));
    }
    WHET_RETURN_IF_ERROR(ReadTensorType(statement));
    WHET_RETURN_IF_ERROR(Expect("="));
    WHET_ASSIGN_OR_RETURN(statement.body, ReadExpression());
  }
  Accept(";");
  return statement;
}

absl::StatusOr<Syntax> SyntaxReader::ReadLoneExpression() {
  WHET_ASSIGN_OR_RETURN(Syntax syntax, ReadExpression());
  if (!done()) return Unexpected("an operator");
  return syntax;
}

absl::StatusOr<Syntax> SyntaxReader::MakeNode(Syntax::Kind kind, Token token,
                                              std::vector<Syntax> children) {
  Syntax node{kind, std::move(token.text), token.position, std::move(children)};
  for (const Syntax& child : node.children) node.height = std::max(node.height, child.height + 1);
  if (node.height > kMaxTextNesting) return NestedTooDeeply(node.position);
  if (++nodes_ > kMaxStatementNodes) return ErrorAt(node.position, "the statement is too long");
  return node;
}

absl::StatusOr<std::vector<Syntax>> SyntaxReader::ReadList(std::string_view close) {
  std::vector<Syntax> items;
  while (!Accept(close)) {
    WHET_ASSIGN_OR_RETURN(items.emplace_back(), ReadExpression());
    if (!Accept(",") && !token_.Is(close)) return Unexpected(Cat("',' or '", close, "'"));
  }
  return items;
}

// A comma after a definition starts either another one or the next argument.
bool SyntaxReader::DefinitionFollows() const {
  Lexer ahead = lexer_;
  return token_.Is(",") && ahead.Next().is_name() && ahead.Next().Is("=");
}

absl::StatusOr<Syntax> SyntaxReader::ReadExpression() {
  WHET_ASSIGN_OR_RETURN(Syntax body, ReadInfix(1));
  if (!token_.Is("where")) return body;
  Token where = token_;
  std::vector<Syntax> children = Children(std::move(body));
  do {
    Advance();
    WHET_ASSIGN_OR_RETURN(Token name, ReadName());
    WHET_RETURN_IF_ERROR(Expect("="));
    WHET_ASSIGN_OR_RETURN(Syntax value, ReadInfix(1));
    WHET_ASSIGN_OR_RETURN(
        children.emplace_back(),
        MakeNode(Syntax::Kind::kDefinition, std::move(name), Children(std::move(value))));
  } while (DefinitionFollows());
  return MakeNode(Syntax::Kind::kWhere, std::move(where), std::move(children));
}

absl::StatusOr<Syntax> SyntaxReader::ReadInfix(int lowest_precedence) {
  WHET_ASSIGN_OR_RETURN(Syntax left, ReadOperand());
  while (token_.kind == Token::Kind::kPunctuation) {
    const int precedence = InfixPrecedence(token_.text);
    if (precedence < lowest_precedence) break;
    Token symbol = Advance();
    ++depth_;
    absl::StatusOr<Syntax> right = ReadInfix(precedence + 1);
    --depth_;
    WHET_RETURN_IF_ERROR(right.status());
    WHET_ASSIGN_OR_RETURN(left, MakeNode(Syntax::Kind::kInfix, std::move(symbol),
                                         Children(std::move(left), *std::move(right))));
  }
  return left;
}

absl::StatusOr<Syntax> SyntaxReader::ReadOperand() {
  using Kind = Syntax::Kind;
  if (depth_ >= kMaxTextNesting) return NestedTooDeeply(token_.position);
  ++depth_;
  const absl::Cleanup leave = [this] { --depth_; };

  if (token_.kind == Token::Kind::kNumber) return MakeNode(Kind::kNumber, Advance(), {});
  if (token_.Is("true") || token_.Is("false")) return MakeNode(Kind::kBoolean, Advance(), {});
  if (token_.Is("-") || token_.Is("!")) {
    Token symbol = Advance();
    if (symbol.Is("-") && token_.kind == Token::Kind::kNumber) {
      symbol.text += Advance().text;
      return MakeNode(Kind::kNumber, std::move(symbol), {});
    }
    WHET_ASSIGN_OR_RETURN(Syntax operand, ReadOperand());
    return MakeNode(Kind::kPrefix, std::move(symbol), Children(std::move(operand)));
  }
  if (Accept("(")) {
    WHET_ASSIGN_OR_RETURN(Syntax inner, ReadExpression());
    WHET_RETURN_IF_ERROR(Expect(")"));
    inner.parenthesized = true;
    return inner;
  }
  if (!token_.is_name()) return Unexpected("an expression");
  Token name = Advance();
  const bool call = Accept("(");
  if (!call && !Accept("[")) return MakeNode(Kind::kName, std::move(name), {});
  WHET_ASSIGN_OR_RETURN(std::vector<Syntax> arguments, ReadList(call ? ")" : "]"));
  return MakeNode(call ? Kind::kCall : Kind::kRead, std::move(name), std::move(arguments));
}

}  // namespace whet::parsing
