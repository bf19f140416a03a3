#include "measure/judge/safe_lookups.h"

namespace whet {
namespace {

Expr SafeLookup(const Expr& lookup) {
  const Extent& extent = lookup->vars[0].extent();
  const Expr zero = IntegerLiteral(Type::kI64, 0);
  const Expr position = Cast(Type::kI64, lookup->operands[0]);
  const Expr inside = Binary(Op::kAnd, Binary(Op::kLe, zero, position),
                             Binary(Op::kLt, position, IndexValue(extent)));
  return When({extent - 1},
              WithOperands(lookup, {Select(inside, position, zero), lookup->operands[1]}),
              Literal(lookup->type, 0));
}

}  // namespace

std::optional<Program> WithSafeLookups(Program program) {
  bool found = false;
  for (Stage& stage : program.stages) {
    stage.body = Rewrite(stage.body, [&](const Expr& node) {
      if (node->op != Op::kLookup) return node;
      found = true;
      return SafeLookup(node);
    });
  }
  return found ? std::optional(std::move(program)) : std::nullopt;
}

}  // namespace whet
