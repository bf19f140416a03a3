// The text form as trees, before names and types mean anything.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/ir/expr.h"
#include "compiler/ir/text/lexer.h"

namespace whet::parsing {

// At most kMaxTextNesting deep.
struct Syntax {
  enum class Kind : uint8_t {
    kNumber,   // With its sign.
    kBoolean,  // "true" or "false".
    kName,
    kPrefix,      // text children[0]
    kInfix,       // children[0] text children[1]
    kCall,        // text(children...)
    kRead,        // text[children...]
    kWhere,       // children[0] where children[1], ...
    kDefinition,  // text = children[0]
  };

  Kind kind = Kind::kNumber;
  std::string text;
  TextPosition position;
  std::vector<Syntax> children;
  bool parenthesized = false;
  int height = 1;
};

struct Statement {
  enum class Kind : uint8_t { kInput, kConst, kLet, kOutput, kDim, kOutputs };

  Kind kind = Kind::kInput;
  Token name;
  std::vector<Token> names;  // A stage's axes, or the list after `dim`, `outputs` or `from`.
  Type type = Type::kF32;
  std::vector<Syntax> shape;
  std::vector<Syntax> values;    // Empty, or the two numbers after `in`.
  std::optional<Type> exact_in;  // After `as`.
  bool mostly_small = false;
  Syntax body;
};

// Reads one statement at a time. The text must outlive it.
class SyntaxReader {
 public:
  explicit SyntaxReader(std::string_view text) : lexer_(text), token_(lexer_.Next()) {}

  bool done() const { return token_.kind == Token::Kind::kEnd; }
  absl::StatusOr<Statement> ReadStatement();
  // Reads a text that is one expression.
  absl::StatusOr<Syntax> ReadLoneExpression();

 private:
  Token Advance();
  bool Accept(std::string_view spelling);
  absl::Status Expect(std::string_view spelling);
  absl::Status Unexpected(std::string_view wanted) const;
  absl::StatusOr<Token> ReadName();
  absl::StatusOr<std::vector<Token>> ReadNames();
  absl::Status ReadTensorType(Statement& statement);
  absl::Status ReadFacts(Statement& statement);
  absl::StatusOr<std::vector<Syntax>> ReadList(std::string_view close);
  bool DefinitionFollows() const;
  absl::StatusOr<Syntax> ReadExpression();
  absl::StatusOr<Syntax> ReadInfix(int lowest_precedence);
  absl::StatusOr<Syntax> ReadOperand();
  absl::StatusOr<Syntax> MakeNode(Syntax::Kind kind, Token token, std::vector<Syntax> children);

  Lexer lexer_;
  Token token_;
  int depth_ = 0;
  int nodes_ = 0;  // In this statement.
};

// Where a text that parses declares `tensor`, or where that stage has its only read of `read`.
TextPosition Locate(std::string_view text, std::string_view tensor, std::string_view read);

// Higher binds tighter; 0 if `spelling` is no infix operator.
int InfixPrecedence(std::string_view spelling);
inline constexpr int kComparisonPrecedence = 3;
inline constexpr int kPrefixPrecedence = 6;

// The symbol or function name of a reduction, unary or binary operator.
std::string_view Spelling(Op op);
std::optional<Op> FindReduction(std::string_view spelling);
// A unary or binary operator.
std::optional<Op> FindOperator(std::string_view spelling, size_t operand_count);

}  // namespace whet::parsing
