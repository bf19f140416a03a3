#include "compiler/ir/reference/evaluate_model.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "compiler/ir/limits.h"
#include "compiler/ir/reference/evaluate.h"
#include "compiler/ir/reference/opaque.h"
#include "proto/status.h"

namespace whet {
namespace {

// Runs the actions in order, and evaluates each stage when something first asks for it.
class ModelEvaluator {
 public:
  ModelEvaluator(const Model& model, const Arrays& given, int64_t most_turns)
      : model_(model), values_(given), turns_left_(most_turns) {
    values_.insert(model.weights.begin(), model.weights.end());
    for (const Stage& stage : model.program.stages) stages_[stage.tensor.name] = &stage;
  }

  absl::StatusOr<std::vector<Array>> Run() {
    WHET_RETURN_IF_ERROR(ReadInputSizes());
    WHET_RETURN_IF_ERROR(Do(model_.flow));
    return ValuesOf(model_.Outputs());
  }

 private:
  absl::Status ReadInputSizes() {
    const std::vector<Operand> inputs = model_.Inputs();
    for (const Operand& input : inputs) {
      const Tensor& tensor = input.tensor;
      const auto given = values_.find(tensor.name);
      if (given == values_.end() || given->second.shape().size() != tensor.shape.size()) {
        return BadInput("the input ", tensor.name, " is missing, or of the wrong rank");
      }
      for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
        const Atom* atom = tensor.shape[axis].AsAtom();
        if (atom == nullptr || atom->kind != Atom::Kind::kSymbol) continue;
        sizes_.try_emplace(atom->name, given->second.shape()[axis]);
      }
    }
    const Sizes read = sizes_;
    Derive();
    for (const Condition& condition : model_.conditions) WHET_RETURN_IF_ERROR(Do(condition));
    for (const auto& [symbol, size] : read) WHET_RETURN_IF_ERROR(Set(symbol, size));
    for (const Operand& input : inputs) {
      if (values_.at(input.tensor.name).shape() == Evaluate(input.tensor.shape, sizes_)) continue;
      return BadInput("the input ", input.tensor.name, " has the wrong shape");
    }
    return absl::OkStatus();
  }

  // Works out every symbol whose definition can be, until none changes.
  void Derive() {
    const auto is_known = [&](const std::string& symbol) { return sizes_.contains(symbol); };
    for (Sizes before; before != sizes_;) {
      before = sizes_;
      for (const auto& [name, dimension] : model_.dimensions) {
        if (!dimension.definition) continue;
        std::set<std::string> used;
        dimension.definition->CollectSymbols(used);
        if (std::ranges::all_of(used, is_known)) {
          sizes_[name] = dimension.definition->Evaluate(sizes_);
        }
      }
    }
  }

  absl::Status Set(const std::string& symbol, int64_t size) {
    const Range& range = model_.dimensions.at(symbol).range;
    if (size < range.lowest || size > (range.open() ? kMaxOpenSize : range.highest)) {
      return BadInput(symbol, " is ", size, ", which is outside its range");
    }
    sizes_[symbol] = size;
    Derive();
    return absl::OkStatus();
  }

  // Gives `tensor` the value of `array`, and those of its extents that are among `sizes` theirs.
  absl::Status Define(const Tensor& tensor, const Array& array,
                      const std::vector<std::string>& sizes = {}) {
    for (const std::string& symbol : sizes) {
      const auto axis = std::ranges::find(tensor.shape, Index::Symbol(symbol));
      if (axis == tensor.shape.end()) continue;
      WHET_RETURN_IF_ERROR(Set(symbol, array.shape()[axis - tensor.shape.begin()]));
    }
    values_.insert_or_assign(tensor.name, array);
    return absl::OkStatus();
  }

  absl::Status Compute(const Stage& stage) {
    Program program{.stages = {stage}, .outputs = {stage.tensor.name}};
    Arrays operands;
    for (const Expr& read : Reads(stage.body)) {
      const std::string& name = read->tensor.name;
      if (operands.emplace(name, values_.at(name)).second) {
        program.operands.push_back({read->tensor});
      }
    }
    WHET_ASSIGN_OR_RETURN(Arrays results, Evaluate(program, operands, sizes_));
    values_.merge(results);
    computed_.push_back(stage.tensor.name);
    return absl::OkStatus();
  }

  absl::StatusOr<Array> ValueOf(const Tensor& tensor) {
    std::vector<std::string> pending = {tensor.name};
    while (!pending.empty()) {
      const std::string name = pending.back();
      if (values_.contains(name)) {
        pending.pop_back();
        continue;
      }
      const auto stage = stages_.find(name);
      if (stage == stages_.end()) return BadInput(name, " has no value");
      const size_t waiting = pending.size();
      for (const Expr& read : Reads(stage->second->body)) {
        if (!values_.contains(read->tensor.name)) pending.push_back(read->tensor.name);
      }
      if (pending.size() == waiting) WHET_RETURN_IF_ERROR(Compute(*stage->second));
    }
    return values_.at(tensor.name);
  }

  absl::StatusOr<std::vector<Array>> ValuesOf(const std::vector<Tensor>& tensors) {
    std::vector<Array> arrays;
    for (const Tensor& tensor : tensors) {
      WHET_ASSIGN_OR_RETURN(Array array, ValueOf(tensor));
      arrays.push_back(std::move(array));
    }
    return arrays;
  }

  // A new array for `tensor`, with the bytes of `from` that start at `offset`.
  Array Piece(const Tensor& tensor, const Array& from, int64_t offset) const {
    Array piece(tensor.type, Evaluate(tensor.shape, sizes_));
    WHET_CHECK(offset >= 0 && offset + piece.byte_size() <= from.byte_size(), tensor.name);
    std::copy_n(from.data() + offset, piece.byte_size(), piece.data());
    return piece;
  }

  absl::Status Do(const Block& block) {
    for (const Action& action : block) {
      WHET_RETURN_IF_ERROR(std::visit([&](const auto& what) { return Do(what); }, action.what));
    }
    return absl::OkStatus();
  }

  // Runs a block, and forgets the stages that were computed for it.
  absl::StatusOr<std::vector<Array>> DoInside(const Block& block,
                                              const std::vector<Tensor>& results) {
    const size_t outside = computed_.size();
    WHET_RETURN_IF_ERROR(Do(block));
    absl::StatusOr<std::vector<Array>> arrays = ValuesOf(results);
    for (; computed_.size() > outside; computed_.pop_back()) values_.erase(computed_.back());
    return arrays;
  }

  absl::Status Do(const Condition& condition) const {
    return condition.slack.Evaluate(sizes_) >= 0 ? absl::OkStatus() : BadInput(ToString(condition));
  }

  absl::Status Do(const ReadSize& read) {
    WHET_ASSIGN_OR_RETURN(const Array array, ValueOf(read.from));
    return Set(read.symbol, array.GetInteger(0));
  }

  absl::Status Do(const View& view) {
    WHET_ASSIGN_OR_RETURN(const Array from, ValueOf(view.from));
    return Define(view.to, Piece(view.to, from, 0));
  }

  absl::Status Do(const OpaqueCall& call) {
    WHET_ASSIGN_OR_RETURN(std::vector<Array> arguments, ValuesOf(call.arguments));
    std::vector<Array> results;
    for (const Tensor& result : call.results) {
      results.emplace_back(result.type, Evaluate(result.shape, sizes_));
    }
    if (call.in_place) {
      results[0] = Piece(call.results[0], arguments[0], 0);
      arguments.erase(arguments.begin());
    }
    WHET_RETURN_IF_ERROR(
        reference::EvaluateOpaque(call.routine, arguments, Evaluate(call.sizes, sizes_), results));
    for (size_t i = 0; i < results.size(); ++i) {
      WHET_RETURN_IF_ERROR(Define(call.results[i], results[i]));
    }
    return absl::OkStatus();
  }

  absl::Status Do(const Branch& branch) {
    const Branch::Arm& arm = branch.arms[branch.condition.Evaluate(sizes_) > 0 ? 0 : 1];
    WHET_ASSIGN_OR_RETURN(const std::vector<Array> results, DoInside(arm.block, arm.results));
    for (size_t i = 0; i < results.size(); ++i) {
      WHET_RETURN_IF_ERROR(Define(branch.results[i], results[i], branch.sizes));
    }
    return absl::OkStatus();
  }

  struct LoopState {
    std::vector<Array> carried;
    std::vector<Array> scanned;
    std::vector<std::vector<Array>> pieces;  // For each collected tensor, and then for each turn.
    std::vector<int64_t> rows;
  };

  absl::Status DoTurn(const Loop& loop, int64_t turn, LoopState& state) {
    WHET_RETURN_IF_ERROR(Set(loop.turn, turn));
    std::vector<Tensor> wanted;
    for (size_t i = 0; i < loop.carried.size(); ++i) {
      WHET_RETURN_IF_ERROR(Define(loop.carried[i].current, state.carried[i], loop.sizes));
      wanted.push_back(loop.carried[i].next);
    }
    for (size_t i = 0; i < loop.scanned.size(); ++i) {
      const Array& whole = state.scanned[i];
      const int64_t count = whole.shape()[0];
      const int64_t position = loop.scanned[i].reverse ? count - 1 - turn : turn;
      const Tensor& slice = loop.scanned[i].slice;
      WHET_RETURN_IF_ERROR(
          Define(slice, Piece(slice, whole, whole.byte_size() / count * position)));
    }
    for (const Loop::Collected& collected : loop.collected) wanted.push_back(collected.piece);
    WHET_ASSIGN_OR_RETURN(const std::vector<Array> results, DoInside(loop.body, wanted));
    std::copy_n(results.begin(), loop.carried.size(), state.carried.begin());
    for (size_t i = 0; i < loop.collected.size(); ++i) {
      state.pieces[i].push_back(results[loop.carried.size() + i]);
      state.rows[i] += loop.collected[i].rows.Evaluate(sizes_);
    }
    return absl::OkStatus();
  }

  absl::Status Collect(const Loop& loop, const Loop::Collected& collected,
                       std::vector<Array> pieces, int64_t rows) {
    const Tensor& tensor = collected.whole;
    for (const std::string& symbol : loop.sizes) {
      if (tensor.shape[0] == Index::Symbol(symbol)) WHET_RETURN_IF_ERROR(Set(symbol, rows));
    }
    if (collected.reverse) std::ranges::reverse(pieces);
    const Array whole(tensor.type, Evaluate(tensor.shape, sizes_));
    int64_t offset = 0;
    for (const Array& piece : pieces) {
      WHET_CHECK(offset + piece.byte_size() <= whole.byte_size(), tensor.name);
      std::copy_n(piece.data(), piece.byte_size(), whole.data() + offset);
      offset += piece.byte_size();
    }
    return Define(tensor, whole);
  }

  absl::Status Do(const Loop& loop) {
    std::vector<Tensor> initial;
    std::vector<Tensor> scanned;
    for (const Loop::Carried& each : loop.carried) initial.push_back(each.initial);
    for (const Loop::Scanned& each : loop.scanned) scanned.push_back(each.whole);
    LoopState state;
    WHET_ASSIGN_OR_RETURN(state.carried, ValuesOf(initial));
    WHET_ASSIGN_OR_RETURN(state.scanned, ValuesOf(scanned));
    state.pieces.resize(loop.collected.size());
    state.rows.resize(loop.collected.size());
    const int64_t most = loop.most_turns.value_or(Index::kLimit).Evaluate(sizes_);
    for (int64_t turn = 0; turn < most; ++turn) {
      if (loop.condition && state.carried[*loop.condition].GetInteger(0) == 0) break;
      if (loop.limited && --turns_left_ < 0) return BadInput("the loops take too many turns");
      WHET_RETURN_IF_ERROR(DoTurn(loop, turn, state));
    }
    for (size_t i = 0; i < loop.carried.size(); ++i) {
      WHET_RETURN_IF_ERROR(Define(loop.carried[i].last, state.carried[i], loop.sizes));
    }
    for (size_t i = 0; i < loop.collected.size(); ++i) {
      WHET_RETURN_IF_ERROR(
          Collect(loop, loop.collected[i], std::move(state.pieces[i]), state.rows[i]));
    }
    return absl::OkStatus();
  }

  const Model& model_;
  absl::flat_hash_map<std::string, const Stage*> stages_;
  Arrays values_;
  std::vector<std::string> computed_;  // The stages in `values_`, in the order of their evaluation.
  Sizes sizes_;
  int64_t turns_left_;
};

}  // namespace

absl::StatusOr<std::vector<Array>> EvaluateModel(const Model& model, const Arrays& given,
                                                 int64_t most_turns) {
  return ModelEvaluator(model, given, most_turns).Run();
}

}  // namespace whet
