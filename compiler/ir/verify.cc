#include "compiler/ir/verify.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_join.h"
#include "compiler/ir/limits.h"
#include "compiler/ir/names.h"
#include "compiler/ir/prover.h"
#include "compiler/ir/time_allowance.h"
#include "proto/status.h"

namespace whet {
namespace {

// The constructors check this too, but a pass may replace a node's operands.
bool TypesAgree(const ExprNode& node) {
  if (node.operands.empty() || node.op == Op::kCast) return true;
  const Type type = node.operands.back()->type;
  const bool pair = IsBinary(node.op) || node.op == Op::kSelect || node.op == Op::kWhen;
  if (pair && node.operands[node.operands.size() - 2]->type != type) return false;
  if (node.op == Op::kSelect && node.operands[0]->type != Type::kBool) return false;
  if (node.op == Op::kLookup && !IsInteger(node.operands[0]->type)) return false;
  if (node.op >= Op::kSum && !Accepts(node.op, type)) return false;
  return node.type == (node.op >= Op::kEq && node.op <= Op::kLe ? Type::kBool : type);
}

class Verifier {
 public:
  explicit Verifier(const SymbolRanges& symbols)
      : symbols_(symbols), sized_(symbols), prover_(symbols) {
    for (auto& [name, range] : sized_) {
      if (range.open()) range.highest = std::max<int64_t>(range.lowest, 1);
    }
  }

  std::optional<ProgramFault> Run(const Program& program) {
    const absl::Status status = CheckProgram(program);
    if (status.ok()) return std::nullopt;
    fault_.status = Annotate(status, Cat("in ", SpellName(fault_.tensor)));
    return fault_;
  }

 private:
  // The depth of each node that was checked under one set of facts.
  using Checked = absl::flat_hash_map<const ExprNode*, int>;

  absl::Status CheckProgram(const Program& program) {
    for (const Operand& operand : program.operands) {
      WHET_RETURN_IF_ERROR(CheckTensor(operand.tensor));
      if (operand.values && !(operand.values->lowest <= operand.values->highest)) {
        return BadInput("the range of values is empty");
      }
      tensors_.emplace(operand.tensor.name, &operand.tensor);
    }
    absl::flat_hash_set<std::string> stages;
    for (const Stage& stage : program.stages) {
      WHET_RETURN_IF_ERROR(CheckStage(stage));
      tensors_.emplace(stage.tensor.name, &stage.tensor);
      stages.insert(stage.tensor.name);
    }
    for (const std::string& output : program.outputs) {
      fault_.tensor = output;
      if (stages.erase(output) == 0) return BadInput("an output must be a stage, and listed once");
    }
    return absl::OkStatus();
  }

  absl::Status CheckTensor(const Tensor& tensor) {
    fault_.tensor = tensor.name;
    if (tensors_.contains(tensor.name)) return BadInput("two tensors have this name");
    if (tensor.shape.size() > kMaxTensorRank) {
      return BadInput("the rank is ", tensor.shape.size(), ", and the limit is ", kMaxTensorRank);
    }
    double elements = 1;
    for (const Extent& extent : tensor.shape) {
      WHET_RETURN_IF_ERROR(CheckExtent(extent));
      elements *= static_cast<double>(std::max<int64_t>(NumericBounds(extent, sized_).highest, 1));
    }
    if (elements <= kMaxTensorElements) return absl::OkStatus();
    return BadInput("the shape ", Bracketed(tensor.shape),
                    " is too large: a tensor may have 2^40 elements");
  }

  absl::Status CheckStage(const Stage& stage) {
    WHET_RETURN_IF_ERROR(CheckTensor(stage.tensor));
    if (!std::ranges::equal(stage.axes, stage.tensor.shape, {}, &Var::extent)) {
      return BadInput("the axes do not match the shape ", Bracketed(stage.tensor.shape));
    }
    if (stage.body->type != stage.tensor.type) {
      return BadInput("the type is ", TypeName(stage.tensor.type), " but the value is ",
                      TypeName(stage.body->type));
    }
    nodes_ = 0;
    return CheckInside(stage.axes, {}, stage.body, 1).status();
  }

  absl::Status CheckExtent(const Extent& extent) {
    WHET_RETURN_IF_ERROR(CheckIndex(extent));
    std::set<Var> vars;
    extent.CollectVars(vars);
    if (!vars.empty()) return BadInput("the extent ", extent.ToString(), " uses a variable");
    if (prover_.Prove(extent, {})) return absl::OkStatus();
    return Unproved(Cat("the extent ", extent.ToString(), " may be negative"), extent);
  }

  absl::Status CheckIndex(const Index& index) {
    WHET_RETURN_IF_ERROR(MeasureIndex(index).status());
    return CheckParts(index);
  }

  // Inner divisors come first, since proofs take them to be positive.
  absl::Status CheckParts(const Index& index) {
    for (const Index::Term& term : index.terms()) {
      for (const AtomRef& atom : term.factors) WHET_RETURN_IF_ERROR(CheckAtom(*atom));
    }
    const Range range = NumericBounds(index, sized_);
    if (range.lowest > -Index::kLimit && range.highest < Index::kLimit) return absl::OkStatus();
    return BadInput("the index ", index.ToString(), " is too large (2^61 or more)");
  }

  absl::Status CheckAtom(const Atom& atom) {
    if (atom.kind == Atom::Kind::kSymbol) {
      sized_.try_emplace(atom.name, Range{0, 1});
      return absl::OkStatus();
    }
    if (atom.kind == Atom::Kind::kVar) {
      return live_.contains(atom.id) ? absl::OkStatus()
                                     : BadInput("the variable ", atom.name, " is not bound");
    }
    WHET_RETURN_IF_ERROR(CheckParts(atom.a));
    WHET_RETURN_IF_ERROR(CheckParts(atom.b));
    if (atom.kind >= Atom::Kind::kMin || prover_.Prove(atom.b - 1, facts_)) return absl::OkStatus();
    return Unproved(Cat("the divisor ", atom.b.ToString(), " may be 0 or less"), atom.b);
  }

  absl::Status Unproved(const std::string& problem, const Index& index) const {
    if (prover_.exhausted()) return BadInput("the program's indices are too intricate to check");
    std::set<Var> vars;
    std::set<std::string> names;
    index.CollectVars(vars);
    index.CollectSymbols(names);
    std::vector<std::string> known;
    for (const Var& var : vars) {
      known.push_back(Cat(var.name(), " < ", var.extent().ToString()));
      var.extent().CollectSymbols(names);
    }
    for (const std::string& name : names) {
      const auto range = symbols_.find(name);
      if (range == symbols_.end()) continue;
      const auto& [lowest, highest] = range->second;
      known.push_back(Cat(name, "=", lowest, "..", range->second.open() ? "" : Cat(highest)));
    }
    return BadInput(problem, known.empty() ? "" : Cat(" (", absl::StrJoin(known, ", "), ")"));
  }

  absl::Status CheckRead(const ExprNode& read) {
    fault_.read = read.tensor.name;
    const std::string name = SpellName(read.tensor.name);
    const auto tensor = tensors_.find(read.tensor.name);
    if (tensor == tensors_.end()) return BadInput(name, " is read before it is defined");
    const Shape& shape = tensor->second->shape;
    if (*tensor->second != read.tensor || read.type != read.tensor.type ||
        read.indices.size() != shape.size()) {
      return BadInput(name, " is ", TypeName(tensor->second->type), Bracketed(shape),
                      " but is read as ", TypeName(read.type), Bracketed(read.tensor.shape));
    }
    for (size_t d = 0; d < shape.size(); ++d) {
      const Index& index = read.indices[d];
      const bool from_zero = prover_.Prove(index, facts_);
      if (from_zero && prover_.Prove(shape[d] - 1 - index, facts_)) continue;
      return Unproved(
          Cat("the read ", name, Bracketed(read.indices), " can leave the tensor, whose ",
              "shape is ", Bracketed(shape), ": ", index.ToString(),
              from_zero ? Cat(" may be ", shape[d].ToString(), " or more") : " may be negative"),
          index);
    }
    if (AddressMagnitude(read, sized_) > kMaxAddressMagnitude) {
      return BadInput("the address of ", name, Bracketed(read.indices),
                      " has terms that are too large (over 2^56)");
    }
    fault_.read.clear();
    return absl::OkStatus();
  }

  // Checks `body` with more variables and facts, and returns its depth.
  absl::StatusOr<int> CheckInside(std::span<const Var> vars, std::span<const Index> facts,
                                  const Expr& body, int level) {
    const size_t outer_facts = facts_.size();
    for (const Var& var : vars) {
      WHET_RETURN_IF_ERROR(CheckExtent(var.extent()));
      if (!live_.insert(var.id()).second) {
        return BadInput("the variable ", var.name(), " is bound inside its own scope");
      }
      // The body runs only if the range is not empty.
      const Index last = var.extent() - 1;
      if (NumericBounds(last, symbols_).lowest < 0) facts_.push_back(last);
    }
    if (live_.size() > kMaxLiveVariables) {
      return BadInput("more than ", kMaxLiveVariables, " variables are in use at once");
    }
    facts_.insert(facts_.end(), facts.begin(), facts.end());
    checked_.emplace_back();
    absl::StatusOr<int> depth = CheckExpr(body, level);
    checked_.pop_back();
    facts_.resize(outer_facts);
    for (const Var& var : vars) live_.erase(var.id());
    return depth;
  }

  absl::StatusOr<int> CheckOperand(const ExprNode& node, size_t i, int level) {
    const Expr& operand = node.operands[i];
    if (node.op == Op::kWhen && i == 0) return CheckInside({}, node.indices, operand, level);
    if (node.op == Op::kWhen && node.indices.size() == 1) {
      return CheckInside({}, std::vector{-1 - node.indices[0]}, operand, level);
    }
    if (!node.vars.empty() && i + 1 == node.operands.size()) {
      return CheckInside(node.vars, {}, operand, level);
    }
    return CheckExpr(operand, level);
  }

  // A node that two guards share counts twice, as it does for every pass that respects guards.
  absl::StatusOr<int> CheckExpr(const Expr& expr, int level) {
    for (const Checked& checked : checked_) {
      if (const auto known = checked.find(expr.get()); known != checked.end()) return known->second;
    }
    if (time_.IsSpent()) return BadInput("the program takes too long to check");
    if (++nodes_ > kMaxStageNodes || level > kMaxExprDepth) return TooLarge();
    if (expr->indices.size() > kMaxConditions) {
      return BadInput("a guard may have ", kMaxConditions, " conditions");
    }
    if (!TypesAgree(*expr)) return BadInput("an operator has operands of the wrong type");
    for (const Index& index : expr->indices) WHET_RETURN_IF_ERROR(CheckIndex(index));
    if (expr->op == Op::kRead) WHET_RETURN_IF_ERROR(CheckRead(*expr));
    int depth = 1;
    for (size_t i = 0; i < expr->operands.size(); ++i) {
      WHET_ASSIGN_OR_RETURN(const int below, CheckOperand(*expr, i, level + 1));
      depth = std::max(depth, below + 1);
    }
    if (depth > kMaxExprDepth) return TooLarge();
    return checked_.back()[expr.get()] = depth;
  }

  static absl::Status TooLarge() {
    return BadInput("a stage may have ", kMaxStageNodes, " operations, nested ", kMaxExprDepth,
                    " deep");
  }

  const SymbolRanges& symbols_;
  // The ranges for checking limits on size, in which a symbol without an upper end is as small as
  // it can be, but not 0. Each run checks the limits at its own sizes.
  SymbolRanges sized_;
  InequalityProver prover_;
  absl::flat_hash_map<std::string, const Tensor*> tensors_;
  absl::flat_hash_set<int64_t> live_;
  std::vector<Index> facts_;  // Each is >= 0 here.
  std::vector<Checked> checked_;
  int nodes_ = 0;
  TimeAllowance time_;
  ProgramFault fault_;
};

}  // namespace

std::optional<ProgramFault> FindFault(const Program& program, const SymbolRanges& symbols) {
  return Verifier(symbols).Run(program);
}

absl::Status Verify(const Program& program, const SymbolRanges& symbols) {
  const std::optional<ProgramFault> fault = FindFault(program, symbols);
  return fault ? fault->status : absl::OkStatus();
}

}  // namespace whet
