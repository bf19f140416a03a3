#include <utility>

#include "compiler/ir/limits.h"
#include "compiler/ir/text/elaborate.h"
#include "compiler/ir/text/number_text.h"
#include "compiler/ir/text/syntax.h"
#include "compiler/ir/text/text.h"

namespace whet {
namespace {

using parsing::Declarations;
using parsing::Elaborator;
using parsing::Statement;
using parsing::Syntax;
using parsing::SyntaxReader;
using parsing::Token;

absl::StatusOr<Operand::Values> ToValues(const std::vector<Syntax>& ends) {
  std::vector<double> values;
  for (const Syntax& end : ends) {
    const std::optional<double> value =
        end.kind == Syntax::Kind::kNumber ? ParseReal(end.text, Type::kF64) : std::nullopt;
    if (!value) return ErrorAt(end.position, "expected a number");
    values.push_back(*value);
  }
  if (values[0] <= values[1]) return Operand::Values{values[0], values[1]};
  return ErrorAt(ends[0].position, "the range of values is empty");
}

class ProgramReader {
 public:
  absl::Status Add(const Statement& statement) {
    if (statement.kind == Statement::Kind::kDim) {
      for (const Token& name : statement.names) declarations_.symbols.insert(name.text);
      return absl::OkStatus();
    }
    if (statement.kind == Statement::Kind::kOutputs) return OrderOutputs(statement);

    Elaborator elaborator(declarations_);
    WHET_ASSIGN_OR_RETURN(Tensor tensor, ToTensor(statement, elaborator));
    if (statement.kind == Statement::Kind::kInput || statement.kind == Statement::Kind::kConst) {
      Operand& operand = program_.operands.emplace_back(
          Operand{.tensor = tensor, .constant = statement.kind == Statement::Kind::kConst});
      if (!statement.values.empty()) {
        WHET_ASSIGN_OR_RETURN(operand.values, ToValues(statement.values));
      }
      operand.exact_in = statement.exact_in;
      operand.mostly_small = statement.mostly_small;
      for (const Token& source : statement.names) operand.sources.push_back(source.text);
    } else {
      WHET_RETURN_IF_ERROR(AddStage(statement, tensor, elaborator));
    }
    declarations_.tensors.emplace(statement.name.text, std::move(tensor));
    return absl::OkStatus();
  }

  Program Finish() && { return std::move(program_); }

 private:
  absl::StatusOr<Tensor> ToTensor(const Statement& statement, Elaborator& elaborator) const {
    const Token& name = statement.name;
    if (declarations_.tensors.contains(name.text)) {
      return ErrorAt(name.position, "there is already a tensor named ", SpellName(name.text));
    }
    if (statement.shape.size() > kMaxTensorRank) {
      return ErrorAt(name.position, SpellName(name.text), " has rank ", statement.shape.size(),
                     ", and the limit is ", kMaxTensorRank);
    }
    Tensor tensor{.name = name.text, .type = statement.type};
    for (const Syntax& extent : statement.shape) {
      WHET_ASSIGN_OR_RETURN(tensor.shape.emplace_back(), elaborator.DeclareExtent(extent));
    }
    return tensor;
  }

  absl::Status AddStage(const Statement& statement, const Tensor& tensor, Elaborator& elaborator) {
    if (statement.names.size() != tensor.shape.size()) {
      return ErrorAt(statement.name.position, SpellName(tensor.name), " has rank ",
                     tensor.shape.size(), " but names ", statement.names.size(),
                     statement.names.size() == 1 ? " axis" : " axes");
    }
    std::vector<Var> axes;
    for (const Token& name : statement.names) {
      WHET_ASSIGN_OR_RETURN(
          Var axis, elaborator.BindVar(name.text, name.position, tensor.shape[axes.size()]));
      axes.push_back(std::move(axis));
    }
    WHET_ASSIGN_OR_RETURN(Expr body, elaborator.ToValue(statement.body, tensor.type));
    if (body->type != tensor.type) {
      return ErrorAt(statement.name.position, SpellName(tensor.name), " is declared ",
                     TypeName(tensor.type), " but its value is ", TypeName(body->type),
                     "; cast it, as in ", TypeName(tensor.type), "(x)");
    }
    program_.stages.push_back({tensor, std::move(axes), std::move(body)});
    if (statement.kind == Statement::Kind::kOutput) program_.outputs.push_back(tensor.name);
    return absl::OkStatus();
  }

  absl::Status OrderOutputs(const Statement& statement) {
    std::set<std::string> unlisted(program_.outputs.begin(), program_.outputs.end());
    program_.outputs.clear();
    for (const Token& name : statement.names) {
      if (unlisted.erase(name.text) == 0) {
        return ErrorAt(name.position, SpellName(name.text),
                       " is not an output, or is listed twice");
      }
      program_.outputs.push_back(name.text);
    }
    if (unlisted.empty()) return absl::OkStatus();
    return ErrorAt(statement.name.position, "the list leaves out ", SpellName(*unlisted.begin()));
  }

  Declarations declarations_;
  Program program_;
};

}  // namespace

absl::StatusOr<Program> ParseProgram(std::string_view text) {
  if (text.size() > kMaxTextBytes) {
    return ErrorAt({}, "the text is longer than ", kMaxTextBytes >> 20, " MiB");
  }
  SyntaxReader syntax(text);
  ProgramReader program;
  while (!syntax.done()) {
    WHET_ASSIGN_OR_RETURN(const Statement statement, syntax.ReadStatement());
    WHET_RETURN_IF_ERROR(program.Add(statement));
  }
  return std::move(program).Finish();
}

absl::StatusOr<Extent> ParseExtent(std::string_view text) {
  WHET_ASSIGN_OR_RETURN(const Syntax syntax, SyntaxReader(text).ReadLoneExpression());
  Declarations declarations;
  return Elaborator(declarations).DeclareExtent(syntax);
}

}  // namespace whet
