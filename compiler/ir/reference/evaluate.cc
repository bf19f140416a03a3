#include "compiler/ir/reference/evaluate.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_join.h"
#include "compiler/ir/names.h"
#include "compiler/ir/reference/contraction.h"
#include "compiler/ir/reference/distinct.h"
#include "compiler/ir/reference/error_bounds.h"
#include "compiler/ir/reference/interpreter.h"
#include "compiler/ir/reference/positions.h"
#include "proto/status.h"

namespace whet {
namespace {

using reference::BoundedArray;
using reference::Contraction;
using reference::CountOf;
using reference::CountPoints;
using reference::Environment;
using reference::Interpreter;
using reference::Lanes;
using reference::MatchContraction;
using reference::ReductionTable;
using reference::ReductionTables;

absl::Status CheckMemory(Type type, const std::vector<Var>& axes, const Sizes& sizes) {
  static const int64_t kMemoryBytes = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  if (CountPoints(axes, sizes) > kMemoryBytes / ByteSize(type)) {
    return absl::ResourceExhaustedError("the tensor is larger than this machine's memory");
  }
  return absl::OkStatus();
}

absl::StatusOr<Array> Allocate(Type type, const std::vector<Var>& axes, const Sizes& sizes) {
  WHET_RETURN_IF_ERROR(CheckMemory(type, axes, sizes));
  std::vector<int64_t> shape;
  shape.reserve(axes.size());
  for (const Var& axis : axes) shape.push_back(CountOf(axis.extent(), sizes));
  return Array(type, std::move(shape));
}

absl::StatusOr<BoundedArray> Tabulate(const Environment& environment, const std::vector<Var>& axes,
                                      const Expr& expr);

// Precomputes the reductions in an expression that depend only on `axes`: a contraction can
// then take the fast path, and a row's maximum is not found again for each element. It stays out
// of guards and lookups, where a reduction may be undefined at some points.
class TableMaker {
 public:
  TableMaker(const Environment& environment, const std::vector<Var>& axes)
      : environment_(environment), axes_(axes) {}

  absl::StatusOr<ReductionTables> Make(const Expr& expr) && {
    WHET_RETURN_IF_ERROR(SearchBelow(expr));
    return std::move(tables_);
  }

 private:
  absl::Status SearchBelow(const Expr& expr) {
    if (expr->op == Op::kWhen || expr->op == Op::kLookup ||
        CountPoints(expr->vars, environment_.sizes) == 0) {
      return absl::OkStatus();
    }
    for (const Expr& operand : expr->operands) {
      if (seen_.insert(operand.get()).second) WHET_RETURN_IF_ERROR(Search(operand));
    }
    return absl::OkStatus();
  }

  absl::Status Search(const Expr& expr) {
    if (!IsReduction(expr->op)) return SearchBelow(expr);
    const std::set<Var> free = environment_.AxesOf(expr);
    std::vector<Var> axes = axes_;
    std::erase_if(axes, [&](const Var& axis) { return !free.contains(axis); });
    if (axes.size() < free.size()) return SearchBelow(expr);
    WHET_ASSIGN_OR_RETURN(BoundedArray results, Tabulate(environment_, axes, expr));
    tables_.emplace(expr.get(), ReductionTable{std::move(axes), std::move(results)});
    return absl::OkStatus();
  }

  const Environment& environment_;
  const std::vector<Var>& axes_;
  absl::flat_hash_set<const ExprNode*> seen_;
  ReductionTables tables_;
};

absl::StatusOr<std::unique_ptr<Interpreter>> Prepare(const Environment& environment,
                                                     std::initializer_list<std::vector<Var>> groups,
                                                     const Expr& expr) {
  std::vector<Var> axes;
  for (const std::vector<Var>& group : groups) axes.insert(axes.end(), group.begin(), group.end());
  WHET_ASSIGN_OR_RETURN(ReductionTables tables, TableMaker(environment, axes).Make(expr));
  return std::make_unique<Interpreter>(environment, std::move(axes), expr, std::move(tables));
}

// The value of `expr` at every point of `axes`.
absl::StatusOr<BoundedArray> Tabulate(const Environment& environment, const std::vector<Var>& axes,
                                      const Expr& expr) {
  WHET_ASSIGN_OR_RETURN(const Array values, Allocate(expr->type, axes, environment.sizes));
  BoundedArray result = {values};
  if (values.size() == 0) return result;
  if (const std::optional<Contraction> c = MatchContraction(axes, expr, environment)) {
    WHET_ASSIGN_OR_RETURN(const auto left,
                          Prepare(environment, {c->batch, c->rows, c->depth}, c->left));
    WHET_ASSIGN_OR_RETURN(const auto right,
                          Prepare(environment, {c->batch, c->columns, c->depth}, c->right));
    std::optional<reference::Rounding> rounding;
    if (environment.rules != nullptr) {
      const auto terms = static_cast<double>(CountPoints(c->depth, environment.sizes));
      rounding = environment.rules->ForContraction(expr, terms);
    }
    WHET_RETURN_IF_ERROR(Contract(*c, environment.sizes, rounding, *left, *right, result));
    return result;
  }
  WHET_ASSIGN_OR_RETURN(const auto interpreter, Prepare(environment, {axes}, expr));
  const Lanes errors = {Type::kF64, interpreter->errors()};
  if (errors.reals != nullptr) result.AddErrors();
  WHET_RETURN_IF_ERROR(
      interpreter->Run(0, values.size(), [&](int64_t done, const Lanes& lanes, int n) {
        StoreLanes(lanes, values, done, n);
        if (result.errors) StoreLanes(errors, *result.errors, done, n);
      }));
  return result;
}

// As Tabulate, but positions that are sure to give the same results are evaluated once.
absl::StatusOr<BoundedArray> TabulateStage(Environment& environment, const Stage& stage,
                                           const reference::PositionDims& dims) {
  WHET_RETURN_IF_ERROR(CheckMemory(stage.body->type, stage.axes, environment.sizes));
  const auto distinct = reference::FindDistinctPositions(environment, stage, dims);
  if (!distinct) return Tabulate(environment, stage.axes, stage.body);
  environment.selection = &distinct->selection;
  const absl::StatusOr<BoundedArray> few = Tabulate(environment, distinct->axes, stage.body);
  environment.selection = nullptr;
  WHET_RETURN_IF_ERROR(few.status());
  const std::vector<int64_t> shape = Evaluate(stage.tensor.shape, {});
  BoundedArray all = {distinct->Expand(few->values, shape)};
  if (few->errors) all.errors = distinct->Expand(*few->errors, shape);
  return all;
}

std::string DescribeArray(Type type, const std::vector<int64_t>& shape) {
  return Cat(TypeName(type), "[", absl::StrJoin(shape, ", "), "]");
}

absl::StatusOr<Environment> BindOperands(const Program& program, const Arrays& operands,
                                         const Sizes& sizes) {
  for (const std::string& symbol : Symbols(program)) {
    if (!sizes.contains(symbol)) return BadInput("no size for the dimension ", SpellName(symbol));
  }
  Environment environment{.sizes = sizes};
  for (const Operand& operand : program.operands) {
    const Tensor& tensor = operand.tensor;
    const auto given = operands.find(tensor.name);
    if (given == operands.end()) return BadInput("no value for ", SpellName(tensor.name));
    const Array& array = given->second;
    const std::vector<int64_t> shape = Evaluate(tensor.shape, sizes);
    if (array.type() != tensor.type || array.shape() != shape) {
      return BadInput(SpellName(tensor.name), " must be ", DescribeArray(tensor.type, shape),
                      ", not ", DescribeArray(array.type(), array.shape()));
    }
    environment.tensors.emplace(tensor.name, array);
  }
  return environment;
}

// For each stage, the tensors that nothing after it needs.
std::vector<std::vector<std::string>> FindLastUses(const Program& program) {
  std::set<std::string> needed(program.outputs.begin(), program.outputs.end());
  std::vector<std::vector<std::string>> last_uses(program.stages.size());
  for (size_t s = program.stages.size(); s-- > 0;) {
    for (const Expr& read : Reads(program.stages[s].body)) {
      if (needed.insert(read->tensor.name).second) last_uses[s].push_back(read->tensor.name);
    }
  }
  return last_uses;
}

absl::StatusOr<BoundedOutputs> EvaluateStages(const Program& program, Environment environment) {
  const std::vector<std::vector<std::string>> last_uses = FindLastUses(program);
  std::map<std::string, reference::PositionDims> dims;
  if (environment.sizes.empty()) dims = reference::FindPositionDims(program);
  for (size_t s = 0; s < program.stages.size(); ++s) {
    const Stage& stage = program.stages[s];
    const absl::StatusOr<BoundedArray> result =
        TabulateStage(environment, stage, dims[stage.tensor.name]);
    if (!result.ok()) return Annotate(result.status(), Cat("in ", SpellName(stage.tensor.name)));
    environment.tensors.insert_or_assign(stage.tensor.name, result->values);
    if (result->errors) environment.errors.insert_or_assign(stage.tensor.name, *result->errors);
    for (const std::string& name : last_uses[s]) {
      environment.tensors.erase(name);
      environment.errors.erase(name);
    }
  }
  BoundedOutputs outputs;
  for (const std::string& name : program.outputs) {
    const auto output = environment.tensors.find(name);
    if (output == environment.tensors.end()) return BadInput("no stage is named ", SpellName(name));
    outputs.values.insert(*output);
    outputs.errors.insert(environment.errors.extract(name));
  }
  return outputs;
}

}  // namespace

absl::StatusOr<Arrays> Evaluate(const Program& program, const Arrays& operands,
                                const Sizes& sizes) {
  WHET_ASSIGN_OR_RETURN(Environment environment, BindOperands(program, operands, sizes));
  WHET_ASSIGN_OR_RETURN(BoundedOutputs outputs, EvaluateStages(program, std::move(environment)));
  return std::move(outputs.values);
}

absl::StatusOr<BoundedOutputs> EvaluateWithErrors(const Program& program, const Arrays& operands,
                                                  double growth) {
  WHET_ASSIGN_OR_RETURN(Environment environment, BindOperands(program, operands, {}));
  const reference::RoundingRules rules(program, growth);
  environment.rules = &rules;
  return EvaluateStages(program, std::move(environment));
}

}  // namespace whet
