#include "compiler/codegen/element.h"

#include <algorithm>

#include "compiler/codegen/arithmetic.h"
#include "compiler/codegen/quantize.h"
#include "compiler/codegen/vector_math.h"
#include "compiler/ir/index_bounds.h"
#include "compiler/schedule/ir_queries.h"
#include "proto/status.h"

namespace whet {
namespace {

bool TestsFloatsForEquality(const Expr& condition) {
  if (condition->op == Op::kNot) return TestsFloatsForEquality(condition->operands[0]);
  return condition->op == Op::kEq && IsFloat(condition->operands[0]->type);
}

// Where only one lane of a choice between floats is used, LLVM 19 makes it scalar. With AVX-512 it
// then finds no instructions if the condition is an equality of floats. A fence keeps it a vector.
Value* KeptAsVector(Builder& b, const Expr& choice, Value* value) {
  const bool at_risk = LanesOf(value) > 1 && InstructionSetOf(b.target()).has_mask_registers &&
                       (choice->type == Type::kF32 || choice->type == Type::kF64) &&
                       TestsFloatsForEquality(choice->operands[0]);
  return at_risk ? b.CreateArithmeticFence(value, value->getType()) : value;
}

// The t of an f32 that is 1 / (1 + exp(t)), or null.
const Expr* ExponentOfSigmoid(const Expr& expr) {
  if (expr->op != Op::kDiv || expr->type != Type::kF32 || !IsLiteral(expr->operands[0], 1) ||
      expr->operands[1]->op != Op::kAdd) {
    return nullptr;
  }
  const std::vector<Expr>& terms = expr->operands[1]->operands;
  for (const int i : {0, 1}) {
    if (terms[i]->op == Op::kExp && IsLiteral(terms[1 - i], 1)) return terms[i]->operands.data();
  }
  return nullptr;
}

}  // namespace

ElementEmitter::ElementEmitter(Builder& builder, const Buffers& buffers, const Expr& body,
                               Value* out_of_range)
    : b_(builder), buffers_(buffers), out_of_range_(out_of_range) {
  Visit(body, [&](const Expr& node) {
    if (node->op == Op::kWhen) PreparePadding(node);
  });
}

void ElementEmitter::PreparePadding(const Expr& when) {
  constexpr int64_t kLongestRowBytes = 8192;
  constexpr int kChunk = 64;  // Elements, and no fewer than the widest vector has.
  const Expr& read = when->operands[0];
  const Expr& fill = when->operands[1];
  const bool fixed_fill =
      fill->op == Op::kLiteral || (fill->op == Op::kRead && ElementCount(fill->tensor.shape) == 1 &&
                                   fill->indices == std::vector<Index>(fill->indices.size()));
  if (read->op != Op::kRead || read->type == Type::kBool || !fixed_fill) return;
  std::vector<Index::Term> terms = OffsetOf(read).terms();
  std::ranges::stable_sort(terms, {}, &Index::Term::coefficient);
  Index along_row;
  for (const Index::Term& term : terms) {
    const std::optional<Var> var = Index(term.factors[0]).AsVar();
    if (!var || term.factors.size() > 1 || term.coefficient < 0) continue;
    if (std::ranges::any_of(when->indices, [&](auto& c) { return c.Uses(*var); })) continue;
    if (NumericBounds(along_row + Index(term)).highest < kLongestRowBytes / ByteSize(read->type)) {
      along_row = along_row + Index(term);
    }
  }
  Value* value = Emit(fill);
  const int64_t chunks = NumericBounds(along_row).highest / kChunk + 2;
  Value*& row = rows_[{value, chunks}];
  if (row == nullptr) {
    llvm::Type* chunk = llvm::ArrayType::get(value->getType(), kChunk);
    llvm::AllocaInst* storage = b_.Variable(llvm::ArrayType::get(chunk, chunks));
    storage->setAlignment(llvm::Align(64));
    b_.For(b_.getInt64(0), b_.getInt64(chunks), 1, [&](Value* i) {
      b_.CreateAlignedStore(b_.Broadcast(value, kChunk), b_.CreateGEP(chunk, storage, i),
                            llvm::Align(64));
    });
    row = storage;
  }
  paddings_[when.get()] = {row, along_row};
}

void ElementEmitter::Bind(const Var& var, const Index& value) {
  position_.vars[var] = value;
  bound_numbers_[var.id()] = numbers_.try_emplace(value, numbers_.size()).first->second;
}

Index ElementEmitter::AtPosition(const Index& index) const {
  Index placed = Substitute(index, position_);
  WHET_CHECK(!placed.overflowed(), "the index ", index.ToString(), " overflowed");
  return placed;
}

const std::vector<Var>& ElementEmitter::VarsOf(const Expr& expr) {
  if (const auto known = free_vars_.find(expr.get()); known != free_vars_.end())
    return known->second;
  std::set<Var> vars;
  for (const Index& index : expr->indices) index.CollectVars(vars);
  for (const Expr& operand : expr->operands) {
    const std::vector<Var>& inner = VarsOf(operand);
    vars.insert(inner.begin(), inner.end());
  }
  for (const Var& var : expr->vars) vars.erase(var);
  return free_vars_.try_emplace(expr.get(), vars.begin(), vars.end()).first->second;
}

ElementEmitter::Key ElementEmitter::KeyOf(const Expr& expr, bool word) {
  Key key{expr.get(), guard_, word};
  for (const Var& var : VarsOf(expr)) key.position.push_back(bound_numbers_.at(var.id()));
  return key;
}

bool ElementEmitter::Varies(const Expr& expr) {
  return std::ranges::any_of(VarsOf(expr),
                             [&](const Var& var) { return b_.Varies(position_.vars.at(var)); });
}

const Index& ElementEmitter::OffsetOf(const Expr& read) {
  const auto [entry, is_new] = offsets_.try_emplace(read.get());
  if (is_new)
    entry->second = buffers_.at(read->tensor.name).Offset(read->tensor.shape, read->indices);
  return entry->second;
}

Value* ElementEmitter::Emit(const Expr& expr) {
  if (expr->op == Op::kLiteral) return EmitLiteral(b_, expr);
  return EmitOnce(KeyOf(expr), [&] { return EmitNode(expr); });
}

Value* ElementEmitter::EmitOnce(Key key, absl::FunctionRef<Value*()> emit) {
  if (const auto known = emitted_.find(key);
      known != emitted_.end() && b_.IsOpen(known->second.scope)) {
    return known->second.value;
  }
  Value* value = emit();
  emitted_[std::move(key)] = {value, b_.scope()};
  return value;
}

void ElementEmitter::Provide(const Expr& expr, Value* value) {
  if (LanesOf(value) > 1 && !Varies(expr)) value = b_.CreateExtractElement(value, uint64_t{0});
  emitted_[KeyOf(expr)] = {value, b_.scope()};
}

Value* ElementEmitter::EmitNode(const Expr& expr) {
  if (expr->op == Op::kIndex) return b_.Emit(AtPosition(expr->indices[0]));
  if (expr->op == Op::kRead) return EmitRead(expr, expr->type);
  if (expr->op == Op::kWhen) return EmitWhen(expr);
  if (expr->op == Op::kLookup) return EmitLookup(expr);
  if (IsReduction(expr->op)) return EmitReduction(expr);
  if (Value* quantized = EmitQuantized(b_, *this, expr)) return quantized;
  if (const Expr* exponent = ExponentOfSigmoid(expr)) {
    const bool negates = (*exponent)->op == Op::kNeg;
    return EmitSigmoid(b_,
                       negates ? Emit((*exponent)->operands[0]) : b_.CreateFNeg(Emit(*exponent)));
  }
  absl::InlinedVector<Value*, 3> operands;
  for (const Expr& operand : expr->operands) operands.push_back(Emit(operand));
  const Type type = expr->operands[0]->type;
  if (expr->op == Op::kSelect) {
    return KeptAsVector(b_, expr, b_.Choose(operands[0], operands[1], operands[2]));
  }
  if (expr->op == Op::kCast) return EmitCast(b_, type, expr->type, operands[0]);
  if (IsUnary(expr->op)) return EmitUnary(b_, expr->op, type, operands[0]);
  Emitted& made = operations_[{expr->op, type, operands[0], operands[1]}];
  if (made.value == nullptr || !b_.IsOpen(made.scope)) {
    made = {EmitBinary(b_, expr->op, type, operands[0], operands[1]), b_.scope()};
  }
  return made.value;
}

Value* ElementEmitter::EmitReduction(const Expr& reduction) {
  const int lanes = Varies(reduction) ? lanes_.count : 1;
  llvm::AllocaInst* total = b_.Variable(WithLanes(RegisterType(b_, reduction->type), lanes));
  b_.CreateStore(b_.Broadcast(Emit(Identity(reduction->op, reduction->type)), lanes), total);
  const std::optional<SumRuns> runs = RunsOfSum(reduction);
  if (!runs) {
    EmitReductionLoops(reduction, 0, total, nullptr);
    return b_.Get(total);
  }
  CompensatedSums compensated(b_, *runs, {{total}}, ExtentsOf(reduction->vars), 1);
  compensated.Start();
  EmitReductionLoops(reduction, 0, total, &compensated);
  compensated.Finish();
  return b_.Get(total);
}

void ElementEmitter::EmitReductionLoops(const Expr& reduction, size_t loop, llvm::AllocaInst* total,
                                        CompensatedSums* compensated) {
  if (loop == reduction->vars.size()) {
    Value* term = Emit(reduction->operands[0]);
    b_.CreateStore(EmitBinary(b_, Combiner(reduction->op), reduction->type, b_.Get(total), term),
                   total);
    return;
  }
  const Var& var = reduction->vars[loop];
  // The main reduction may be among these, in which case its variables are needed again afterwards.
  const auto outer = position_.vars.find(var);
  const std::optional<Index> saved =
      outer == position_.vars.end() ? std::nullopt : std::optional(outer->second);
  const auto turns = [&](Value* begin, Value* end) {
    b_.For(begin, end, 1, [&](Value* i) {
      const Var counter(var.name(), var.extent());
      b_.Define(counter, i);
      Bind(var, counter);
      EmitReductionLoops(reduction, loop + 1, total, compensated);
    });
  };
  if (compensated != nullptr) {
    compensated->InRuns(loop, var.extent(), turns);
  } else {
    turns(b_.getInt64(0), b_.Emit(var.extent()));
  }
  if (saved) Bind(var, *saved);
}

Value* ElementEmitter::AddressOf(const Expr& read) {
  Index offset = AtPosition(OffsetOf(read));
  if (lanes_.lane && b_.Varies(offset)) offset = Substitute(offset, {{{*lanes_.lane, 0}}});
  return b_.Advance(buffers_.at(read->tensor.name).base, offset, ByteSize(read->type));
}

Value* ElementEmitter::Load(Value* address, Type type, int lanes, Value* mask) {
  Emitted& loaded = loaded_[{address, type, lanes, mask}];
  if (loaded.value == nullptr || !b_.IsOpen(loaded.scope)) {
    loaded = {LoadAdjacent(b_, address, type, lanes, mask), b_.scope()};
  }
  return loaded.value;
}

void ElementEmitter::LimitLoadedScalars(int64_t most) {
  const auto is_scalar = [](const auto& entry) { return std::get<int>(entry.first) == 1; };
  if (std::ranges::count_if(loaded_, is_scalar) > most) absl::erase_if(loaded_, is_scalar);
}

Value* ElementEmitter::EmitRead(const Expr& read, Type as) {
  const Buffer& buffer = buffers_.at(read->tensor.name);
  const Index offset = AtPosition(OffsetOf(read));
  const std::optional<Index> stride = LaneStride(b_, lanes_, offset);
  const int bytes = ByteSize(read->type);
  if (stride == 0) {
    Value* address = b_.Advance(buffer.base, offset, bytes);
    // With no lane in use the address may be wild. Any other will do.
    if (guard_ != nullptr) address = b_.Choose(b_.CreateOrReduce(guard_), address, out_of_range_);
    return Load(address, as, 1, nullptr);
  }
  if (stride && stride == ByteSize(as) / bytes) {
    Value* mask = buffer.padded && guard_ == nullptr ? nullptr : lanes_.mask;
    Value* first = b_.Advance(buffer.base, FirstLane(lanes_, offset, *stride), bytes);
    return Load(first, as, lanes_.count, mask);
  }
  return LoadLanes(b_, buffer.base, as, lanes_, FloorDiv(offset, ByteSize(as) / bytes));
}

Value* ElementEmitter::EmitWord(const Expr& expr) {
  return EmitOnce(KeyOf(expr, true), [&]() -> Value* {
    if (expr->op == Op::kRead) return EmitRead(expr, Type::kI32);
    if (expr->op != Op::kWhen) return nullptr;
    const Conditions conditions = Decide(expr);
    return conditions.fails ? nullptr : EmitPaddedRead(expr, conditions, Type::kI32);
  });
}

Index ElementEmitter::StoreOffset(const Tensor& tensor, const std::vector<Var>& axes) const {
  return buffers_.at(tensor.name).Offset(tensor.shape, {axes.begin(), axes.end()});
}

void ElementEmitter::Store(const Tensor& tensor, const std::vector<Var>& axes, Value* value) {
  StoreLanes(b_, buffers_.at(tensor.name).base, tensor.type, lanes_,
             AtPosition(StoreOffset(tensor, axes)), value);
}

void ElementEmitter::StoreNeighbours(const Tensor& tensor, const std::vector<Var>& axes,
                                     const std::vector<Value*>& values) {
  StoreTransposed(b_, buffers_.at(tensor.name).base, tensor.type, lanes_,
                  AtPosition(StoreOffset(tensor, axes)), values);
}

void ElementEmitter::Assuming(const std::vector<Index>& conditions,
                              absl::FunctionRef<void()> body) {
  assumed_.insert(assumed_.end(), conditions.begin(), conditions.end());
  body();
  assumed_.resize(assumed_.size() - conditions.size());
}

bool ElementEmitter::NeverHolds(const Expr& when) { return Decide(when).fails; }

ElementEmitter::Conditions ElementEmitter::Decide(const Expr& when) {
  Conditions conditions;
  for (const Index& written : when->indices) {
    if (std::ranges::count(assumed_, written) > 0) continue;
    Index condition = AtPosition(written);
    if (b_.Varies(condition)) {
      // A boundary between whole vectors leaves the lane out of this quotient, of the same sign.
      const Index vectors = FloorDiv(condition, lanes_.count);
      if (!b_.Varies(vectors)) condition = vectors;
    }
    const auto [sign, is_new] = signs_.try_emplace(condition, 0);
    if (is_new && ProveNonNegative(condition)) sign->second = 1;
    if (is_new && sign->second == 0 && ProveNonNegative(-1 - condition)) sign->second = -1;
    if (sign->second < 0) return {.fails = true};
    if (sign->second > 0) continue;
    conditions.varies = conditions.varies || b_.Varies(condition);
    conditions.open.push_back(std::move(condition));
  }
  return conditions;
}

// Null if the read is not of the simple kind.
Value* ElementEmitter::EmitPaddedRead(const Expr& when, const Conditions& conditions, Type as) {
  const Expr& read = when->operands[0];
  if (conditions.open.empty()) return EmitRead(read, as);
  const auto padding = paddings_.find(when.get());
  if (padding == paddings_.end() || conditions.varies || guard_ != nullptr) return nullptr;
  const Index offset = AtPosition(OffsetOf(read));
  const Index along_row = AtPosition(padding->second.along_row);
  const std::optional<Index> stride = LaneStride(b_, lanes_, offset);
  const std::optional<Index> row_stride = LaneStride(b_, lanes_, along_row);
  if (!stride || !row_stride || (stride != 0 && stride != 1)) return nullptr;

  const Buffer& buffer = buffers_.at(read->tensor.name);
  const int bytes = ByteSize(read->type);
  const Index inner = FirstLane(lanes_, along_row, *row_stride);
  Value* inside = b_.Advance(buffer.base, FirstLane(lanes_, offset, *stride) - inner, bytes);
  Value* row = b_.Choose(b_.AllNonNegative(conditions.open), inside, padding->second.row);
  Value* address = b_.Advance(row, inner, bytes);
  if (stride == 0) return Load(address, as, 1, nullptr);
  return Load(address, as, lanes_.count, buffer.padded ? nullptr : lanes_.mask);
}

Value* ElementEmitter::EmitWhen(const Expr& when) {
  const Expr& then = when->operands[0];
  const Expr& otherwise = when->operands[1];
  const Conditions conditions = Decide(when);
  if (conditions.fails) return Emit(otherwise);
  if (conditions.open.empty()) return Emit(then);
  if (Value* value = EmitPaddedRead(when, conditions, when->type)) return value;
  Value* holds = b_.AllNonNegative(conditions.open);
  if (!conditions.varies) {
    return EmitBranch(when, holds, [&] { return Emit(then); }, [&] { return Emit(otherwise); });
  }
  Value* if_true = EmitUnderMask(then, holds);
  return b_.Choose(holds, if_true, EmitUnderMask(otherwise, b_.CreateNot(holds)));
}

Value* ElementEmitter::EmitBranch(const Expr& like, Value* condition,
                                  absl::FunctionRef<Value*()> then,
                                  absl::FunctionRef<Value*()> otherwise) {
  const int lanes = Varies(like) ? lanes_.count : 1;
  llvm::AllocaInst* result = b_.Variable(WithLanes(RegisterType(b_, like->type), lanes));
  b_.If(
      condition, [&] { b_.CreateStore(b_.Broadcast(then(), lanes), result); },
      [&] { b_.CreateStore(b_.Broadcast(otherwise(), lanes), result); });
  return b_.Get(result);
}

Value* ElementEmitter::EmitUnderMask(const Expr& expr, Value* mask) {
  const std::pair outer(lanes_.mask, guard_);
  guard_ = lanes_.mask = lanes_.mask == nullptr ? mask : b_.CreateAnd(lanes_.mask, mask);
  Value* value = Emit(expr);
  std::tie(lanes_.mask, guard_) = outer;
  return value;
}

Value* ElementEmitter::EmitLookup(const Expr& lookup) {
  const Var& var = lookup->vars[0];
  Value* position = EmitCast(b_, lookup->operands[0]->type, Type::kI64, Emit(lookup->operands[0]));
  Value* extent = b_.Emit(var.extent());
  Value* outside = b_.CreateICmpUGE(position, b_.Broadcast(extent, LanesOf(position)));
  Value* failed = outside;
  if (lanes_.mask != nullptr)
    failed = b_.CreateAnd(b_.Broadcast(failed, lanes_.count), lanes_.mask);
  b_.If(LanesOf(failed) > 1 ? b_.CreateOrReduce(failed) : failed, [&] {
    b_.CreateAlignedStore(b_.getInt32(1), out_of_range_, llvm::Align(4))
        ->setAtomic(llvm::AtomicOrdering::Monotonic);
  });
  const auto body = [&] {
    const Var safe(var.name(), var.extent());
    b_.Define(safe, b_.Choose(outside, b_.getInt64(0), position));
    Bind(var, safe);
    return Emit(lookup->operands[1]);
  };
  // In an empty range even position 0 is outside.
  return EmitBranch(lookup, b_.AllNonNegative(std::array{var.extent() - 1}), body,
                    [&] { return Emit(Literal(lookup->type, 0)); });
}

}  // namespace whet
