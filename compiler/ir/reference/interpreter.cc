#include "compiler/ir/reference/interpreter.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/names.h"
#include "proto/status.h"

namespace whet::reference {
namespace {

void Execute(const std::vector<std::function<void(int)>>& code, int n) {
  for (const auto& instruction : code) instruction(n);
}

}  // namespace

std::set<Var> Environment::AxesOf(const Expr& expr) const {
  std::set<Var> axes;
  for (const Var& var : FreeVars(expr)) {
    axes.insert(selection != nullptr && selection->values.contains(var) ? selection->axis : var);
  }
  return axes;
}

Array& BoundedArray::AddErrors() {
  // An f32 holds the errors of f32 and narrower types well enough.
  const bool narrow = values.type() == Type::kF32 || ByteSize(values.type()) < 4;
  return errors.emplace(narrow ? Type::kF32 : Type::kF64, values.shape());
}

int64_t CountOf(const Extent& extent, const Sizes& sizes) {
  return std::max<int64_t>(extent.Evaluate(sizes), 0);
}

int64_t CountPoints(std::span<const Var> vars, const Sizes& sizes) {
  int64_t count = 1;
  for (const Var& var : vars) {
    if (__builtin_mul_overflow(count, CountOf(var.extent(), sizes), &count)) count = INT64_MAX;
  }
  return count;
}

Interpreter::Interpreter(const Environment& environment, std::vector<Var> axes, const Expr& expr,
                         ReductionTables tables)
    : environment_(environment),
      axes_(std::move(axes)),
      tables_(std::move(tables)),
      width_(static_cast<int>(
          std::clamp<int64_t>(CountPoints(axes_, environment.sizes), 1, kMaxLanes))) {
  blocks_.push_back({.active = NewIntegers(1)});
  for (const Var& axis : axes_) {
    Bind(axis);
    extents_.push_back(CountOf(axis.extent(), environment.sizes));
    if (environment.selection == nullptr || axis != environment.selection->axis) continue;
    for (const auto& [var, values] : environment.selection->values) {
      const int64_t* points = variables_.at(axis).lanes;
      Emit([points, lanes = Bind(var), table = values.data()](int n) {
        for (int i = 0; i < n; ++i) lanes[i] = table[points[i]];
      });
    }
  }
  result_ = Compile(expr);
}

absl::Status Interpreter::Run(int64_t first, int64_t count,
                              const std::function<void(int64_t, const Lanes&, int)>& consume) {
  for (int64_t done = 0; done < count && status_.ok(); done += width_) {
    const int n = static_cast<int>(std::min<int64_t>(width_, count - done));
    SetAxes(first + done, n);
    Execute(blocks_[0].code, n);
    consume(done, result_.values, n);
  }
  return status_;
}

void Interpreter::SetAxes(int64_t first, int n) {
  int64_t stride = 1;
  for (size_t d = axes_.size(); d-- > 0;) {
    int64_t* lanes = variables_.at(axes_[d]).lanes;
    const int64_t extent = extents_[d];
    int64_t value = first / stride % extent;
    if (stride == 1) {
      for (int i = 0; i < n; ++i) {
        lanes[i] = value;
        if (++value == extent) value = 0;
      }
    } else {
      for (int64_t i = 0, run = stride - first % stride; i < n; i += run, run = stride) {
        std::fill_n(lanes + i, std::min(run, n - i), value);
        if (++value == extent) value = 0;
      }
    }
    stride *= extent;
  }
}

int64_t* Interpreter::NewIntegers(int64_t fill) {
  return integers_.emplace_back(width_, fill).data();
}

Lanes Interpreter::NewLanes(Type type) {
  if (IsFloat(type)) return {.type = type, .reals = reals_.emplace_back(width_).data()};
  return {.type = type, .integers = NewIntegers()};
}

void Interpreter::Fail(absl::Status status) { status_.Update(std::move(status)); }

void Interpreter::Emit(std::function<void(int)> instruction) {
  blocks_.back().code.push_back(std::move(instruction));
}

int64_t* Interpreter::Bind(const Var& var) {
  int64_t* lanes = NewIntegers();
  if (!variables_.emplace(var, Variable{lanes, blocks_.size() - 1}).second) {
    Fail(BadInput("the variable ", var.name(), " is bound inside its own scope"));
  }
  return lanes;
}

Interpreter::Code Interpreter::CloseBlock(std::span<const Var> vars) {
  for (const Var& var : vars) variables_.erase(var);
  Code code = std::move(blocks_.back().code);
  blocks_.pop_back();
  return code;
}

// The outermost block in which all of the index's variables have values.
size_t Interpreter::BlockOf(const Index& index) const {
  std::set<Var> vars;
  index.CollectVars(vars);
  size_t block = 0;
  for (const Var& var : vars) {
    const auto bound = variables_.find(var);
    if (bound != variables_.end()) block = std::max(block, bound->second.block);
  }
  return block;
}

const int64_t* Interpreter::CompileAtom(const Atom& atom, size_t block) {
  if (atom.kind == Atom::Kind::kSymbol) return NewIntegers(environment_.sizes.at(atom.name));
  if (atom.kind == Atom::Kind::kVar) {
    for (const auto& [var, variable] : variables_) {
      if (var.id() == atom.id) return variable.lanes;
    }
    Fail(BadInput("the variable ", atom.name, " is not bound"));
    return NewIntegers();
  }
  const int64_t* a = CompileIndex(atom.a);
  const int64_t* b = CompileIndex(atom.b);
  int64_t* out = NewIntegers();
  blocks_[block].code.emplace_back([=, kind = atom.kind](int n) { AtomLanes(kind, a, b, out, n); });
  return out;
}

// Indices cannot fail, so each part is hoisted to the outermost block that its variables allow.
const int64_t* Interpreter::CompileIndex(const Index& index) {
  const size_t block = BlockOf(index);
  if (const auto known = blocks_[block].indices.find(index);
      known != blocks_[block].indices.end()) {
    return known->second;
  }
  if (index.is_constant())
    return blocks_[block].indices[index] = NewIntegers(index.constant_term());
  if (const Atom* atom = index.AsAtom()) {
    const int64_t* lanes = CompileAtom(*atom, block);
    return blocks_[block].indices[index] = lanes;
  }
  Index outer = index.constant_term();
  std::vector<std::pair<int64_t, const int64_t*>> terms;
  for (const Index::Term& term : index.terms()) {
    if (BlockOf(Index(term)) < block) {
      outer = outer + Index(term);
      continue;
    }
    const int64_t* product = CompileIndex(Index(term.factors[0]));
    for (size_t f = 1; f < term.factors.size(); ++f) {
      const int64_t* factor = CompileIndex(Index(term.factors[f]));
      int64_t* next = NewIntegers();
      blocks_[block].code.emplace_back([=](int n) {
        for (int i = 0; i < n; ++i) {
          next[i] = static_cast<int64_t>(static_cast<uint64_t>(product[i]) * factor[i]);
        }
      });
      product = next;
    }
    terms.emplace_back(term.coefficient, product);
  }
  const int64_t* start = CompileIndex(outer);
  int64_t* out = NewIntegers();
  blocks_[block].code.emplace_back([=](int n) {
    const int64_t* sum = start;
    for (const auto& [scale, lanes] : terms) {
      MultiplyAddLanes(std::exchange(sum, out), scale, lanes, out, n);
    }
  });
  return blocks_[block].indices[index] = out;
}

BoundedLanes Interpreter::Compile(const Expr& expr) {
  for (const Block& block : blocks_) {
    const auto known = block.values.find(expr.get());
    if (known != block.values.end()) return known->second;
  }
  BoundedLanes out = {NewLanes(expr->type)};
  if (status_.ok()) CompileNode(expr, out);
  return blocks_.back().values[expr.get()] = out;
}

void Interpreter::CompileNode(const Expr& expr, BoundedLanes& out) {
  const Op op = expr->op;
  if (const auto table = tables_.find(expr.get()); table != tables_.end()) {
    const std::vector<Var>& axes = table->second.axes;
    CompileRead(table->second.results, {axes.begin(), axes.end()}, "", out);
  } else if (op == Op::kLiteral) {
    FillLanes(*expr, out.values, width_);
  } else if (op == Op::kIndex) {
    Emit([out, index = CompileIndex(expr->indices[0])](int n) {
      std::copy_n(index, n, out.values.integers);
    });
  } else if (op == Op::kRead) {
    const std::string& name = expr->tensor.name;
    const auto tensor = environment_.tensors.find(name);
    if (tensor == environment_.tensors.end() || tensor->second.type() != expr->type ||
        tensor->second.shape().size() != expr->indices.size()) {
      return Fail(BadInput("a read of ", SpellName(name), " matches no tensor"));
    }
    BoundedArray array = {tensor->second};
    if (environment_.errors.contains(name)) array.errors = environment_.errors.at(name);
    CompileRead(array, expr->indices, name, out);
  } else if (op == Op::kWhen) {
    CompileWhen(*expr, out);
  } else if (op == Op::kLookup) {
    CompileLookup(*expr, out);
  } else if (IsReduction(op)) {
    CompileReduction(expr, out);
  } else {
    CompileOperator(expr, out);
  }
}

void Interpreter::CompileOperator(const Expr& expr, BoundedLanes& out) {
  const Op op = expr->op;
  std::vector<BoundedLanes> in;
  for (const Expr& operand : expr->operands) in.push_back(Compile(operand));
  if (op == Op::kSelect) return EmitSelect(in[0], in[1], in[2], out);
  const BoundedLanes a = in.front();
  const BoundedLanes b = in.back();
  if (op == Op::kCast) Emit([=](int n) { CastLanes(a.values, out.values, n); });
  if (IsUnary(op)) Emit([=](int n) { UnaryLanes(op, a.values, out.values, n); });
  if (IsBinary(op)) Emit([=](int n) { BinaryLanes(op, a.values, b.values, out.values, n); });
  if (environment_.rules == nullptr) return;
  const Rounding rounding = environment_.rules->For(expr);
  if (rounding.IsExact() && a.errors == nullptr && b.errors == nullptr) return;
  out.errors = NewErrors();
  Emit([=](int n) { BoundOperator(rounding, a, b, out, n); });
}

void Interpreter::EmitSelect(BoundedLanes condition, BoundedLanes a, BoundedLanes b,
                             BoundedLanes& out) {
  Emit([=](int n) { SelectLanes(condition.values.integers, a.values, b.values, out.values, n); });
  if (condition.errors == nullptr && a.errors == nullptr && b.errors == nullptr) return;
  out.errors = NewErrors();
  Emit([=](int n) { BoundSelect(condition, a, b, out, n); });
}

void Interpreter::CompileRead(const BoundedArray& array, const std::vector<Index>& indices,
                              const std::string& name, BoundedLanes& out) {
  const std::vector<int64_t>& shape = array.values.shape();
  Index offset;
  for (size_t d = 0; d < indices.size(); ++d) offset = offset * shape[d] + indices[d];
  if (array.errors) out.errors = NewErrors();
  Emit([=, this, offsets = CompileIndex(offset), active = blocks_.back().active](int n) {
    if (!LoadLanes(array.values, offsets, active, out.values, n)) {
      Fail(BadInput("a read leaves the tensor ", SpellName(name)));
    }
    if (array.errors) LoadLanes(*array.errors, offsets, active, {Type::kF64, out.errors}, n);
  });
}

void Interpreter::CompileWhen(const ExprNode& node, BoundedLanes& out) {
  const int64_t* active = blocks_.back().active;
  std::vector<const int64_t*> conditions;
  conditions.reserve(node.indices.size());
  for (const Index& index : node.indices) conditions.push_back(CompileIndex(index));
  int64_t* taken = NewIntegers();
  int64_t* other = NewIntegers();
  Emit([=](int n) {
    std::copy_n(active, n, taken);
    for (const int64_t* condition : conditions) NarrowMask(taken, condition, taken, n);
    MultiplyAddLanes(active, -1, taken, other, n);
  });
  const auto side = [this](const int64_t* mask, const Expr& value) {
    blocks_.push_back({.active = mask});
    const BoundedLanes lanes = Compile(value);
    Emit([mask, code = CloseBlock({})](int n) {
      if (!code.empty() && std::find(mask, mask + n, 1) != mask + n) Execute(code, n);
    });
    return lanes;
  };
  const BoundedLanes if_true = side(taken, node.operands[0]);
  const BoundedLanes if_false = side(other, node.operands[1]);
  EmitSelect({{.type = Type::kBool, .integers = taken}}, if_true, if_false, out);
}

void Interpreter::CompileLookup(const ExprNode& node, BoundedLanes& out) {
  const int64_t* active = blocks_.back().active;
  const BoundedLanes position = Compile(node.operands[0]);
  const int64_t* positions = position.values.integers;
  const int64_t extent = CountOf(node.vars[0].extent(), environment_.sizes);
  blocks_.push_back({.active = active});
  int64_t* var = Bind(node.vars[0]);
  const BoundedLanes body = Compile(node.operands[1]);
  if (position.errors != nullptr || body.errors != nullptr) out.errors = NewErrors();
  Emit([=, this, code = CloseBlock(node.vars)](int n) {
    for (int i = 0; i < n; ++i) {
      if (active[i] != 0 && (positions[i] < 0 || positions[i] >= extent)) {
        Fail(absl::OutOfRangeError(
            Cat("the index ", positions[i], " is outside the range 0..", extent - 1)));
        return;
      }
    }
    std::copy_n(positions, n, var);
    Execute(code, n);
    CastLanes(body.values, out.values, n);
    if (out.errors != nullptr) BoundLookup(position, body, out, n);
  });
}

void Interpreter::CompileReduction(const Expr& expr, BoundedLanes& out) {
  const ExprNode& node = *expr;
  blocks_.push_back({.active = blocks_.back().active});
  std::vector<std::pair<int64_t*, int64_t>> loops;  // Innermost first.
  for (size_t v = node.vars.size(); v-- > 0;) {
    loops.emplace_back(Bind(node.vars[v]), CountOf(node.vars[v].extent(), environment_.sizes));
  }
  const BoundedLanes term = Compile(node.operands[0]);
  ReductionBound* bound = nullptr;
  if (environment_.rules != nullptr) {
    const Rounding rounding = environment_.rules->For(expr);
    if (!rounding.IsExact() || term.errors != nullptr) {
      bound = &reduction_bounds_.emplace_back(rounding);
      out.errors = NewErrors();
    }
  }
  // The total is kept in the widest type, and rounded or wrapped once.
  Lanes total = out.values;
  if (total.type != Type::kU64) total.type = IsFloat(total.type) ? Type::kF64 : Type::kI64;
  Emit([=, this, code = CloseBlock(node.vars), identity = Identity(node.op, node.type),
        combine = Combiner(node.op), count = CountPoints(node.vars, environment_.sizes)](int n) {
    FillLanes(*identity, total, n);
    if (bound != nullptr) bound->Start(n);
    for (int64_t point = 0; point < count && status_.ok(); ++point) {
      int64_t rest = point;
      for (const auto& [lanes, extent] : loops) {
        std::fill_n(lanes, n, rest % extent);
        if (rest % extent != 0) break;  // Nothing carries into the outer loops.
        rest /= extent;
      }
      Execute(code, n);
      BinaryLanes(combine, total, term.values, total, n);
      if (bound != nullptr) bound->Add(term, n);
    }
    CastLanes(total, out.values, n);
    if (bound != nullptr) bound->Finish(out, n);
  });
}

}  // namespace whet::reference
