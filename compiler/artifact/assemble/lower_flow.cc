#include "compiler/artifact/assemble/lower_flow.h"

#include <algorithm>
#include <map>
#include <utility>

#include "compiler/ir/limits.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr char kControlLabel[] = "control flow";

// The symbol that `extent` is, if it is among `symbols`.
std::optional<std::string> OneOf(const std::vector<std::string>& symbols, const Extent& extent) {
  const auto found = std::ranges::find(symbols, extent, Index::Symbol);
  return found == symbols.end() ? std::nullopt : std::optional(*found);
}

class FlowLowering {
 public:
  FlowLowering(const ModelSignature& signature, const StepOrder& order, int first_workload,
               absl::FunctionRef<absl::Status(int)> add_step, Temporaries& temporaries,
               Routine& routine)
      : signature_(signature),
        order_(order),
        first_workload_(first_workload),
        add_step_(add_step),
        temporaries_(temporaries),
        routine_(routine) {}

  absl::Status Lower(const Block& block) {
    const std::string outer_node = node_;
    for (const Action& action : block) {
      WHET_RETURN_IF_ERROR(AddSteps(order_.before, &action));
      node_ = action.node;
      WHET_RETURN_IF_ERROR(std::visit([&](const auto& what) { return Lower(what); }, action.what));
    }
    node_ = outer_node;
    return AddSteps(order_.at_end, &block);
  }

 private:
  // New values for symbols, by name.
  using Assignments = std::vector<std::pair<std::string, Extent>>;

  template <typename Lists>
  absl::Status AddSteps(const Lists& lists, typename Lists::key_type key) {
    const auto found = lists.find(key);
    if (found == lists.end()) return absl::OkStatus();
    for (const int step : found->second) WHET_RETURN_IF_ERROR(add_step_(step));
    return absl::OkStatus();
  }

  int Here() const { return static_cast<int>(routine_.calls.size()); }

  // Calls of one label and one node count as one workload.
  Routine::Call NewCall(const std::string& label) {
    const int number = workloads_.try_emplace({label, node_}, workloads_.size()).first->second;
    return {.label = label,
            .description = node_.empty() ? Cat("step ", Here()) : Cat("node '", node_, "'"),
            .nodes = node_,
            .workload = first_workload_ + number};
  }

  // Returns the step's position.
  int Emit(decltype(Routine::Call::control) control) {
    routine_.calls.push_back(NewCall(kControlLabel));
    routine_.calls.back().control = std::move(control);
    return Here() - 1;
  }

  void JumpHereFrom(int jump) {
    std::get<Routine::Jump>(routine_.calls[jump].control).target = Here();
  }

  absl::StatusOr<int> BufferOf(const Tensor& tensor) {
    return temporaries_.BufferOf(tensor.name, ByteCount(tensor), Cat("'", tensor.name, "'"));
  }

  Range RangeOf(const std::string& symbol) const {
    const Range& range = signature_.dimensions.at(symbol).range;
    return {range.lowest, range.open() ? kMaxOpenSize : range.highest};
  }

  // A symbol that the model does not have.
  std::string NewVariable() {
    std::string name;
    do {
      name = Cat("#", ++variables_);
    } while (signature_.dimensions.contains(name));
    return name;
  }

  void Assign(const std::string& symbol, const Extent& value) {
    Emit(Routine::Set{.symbol = symbol, .range = RangeOf(symbol), .value = value, .name = symbol});
  }

  absl::Status Load(const std::string& symbol, const Range& range, const Tensor& from) {
    WHET_ASSIGN_OR_RETURN(const int buffer, BufferOf(from));
    Emit(Routine::Set{.symbol = symbol,
                      .range = range,
                      .from = buffer,
                      .load_bytes = ByteSize(from.type),
                      .name = symbol});
    return absl::OkStatus();
  }

  // `copy` gives the offsets and the sizes. Even one of no bytes is a step, since it begins the
  // lifetime of `to`: a carried value that starts empty must outlive each turn.
  absl::Status EmitCopy(const Tensor& to, const Tensor& from, Routine::Copy copy) {
    WHET_ASSIGN_OR_RETURN(copy.to, BufferOf(to));
    WHET_ASSIGN_OR_RETURN(copy.from, BufferOf(from));
    Emit(std::move(copy));
    return absl::OkStatus();
  }

  absl::Status CopyWhole(const Tensor& to, const Tensor& from, bool may_move = false) {
    const Extent bytes = ByteCount(from);
    return EmitCopy(to, from, {.bytes = bytes, .room = bytes, .may_move = may_move});
  }

  // Those of `sizes` that are extents of `to`, each with the extent that `from` has there.
  static Assignments SizesOf(const Tensor& to, const Tensor& from,
                             const std::vector<std::string>& sizes) {
    Assignments assignments;
    for (size_t axis = 0; axis < to.shape.size(); ++axis) {
      if (const auto symbol = OneOf(sizes, to.shape[axis])) {
        assignments.emplace_back(*symbol, from.shape[axis]);
      }
    }
    return assignments;
  }

  // The sizes are set first, since that checks that `to` has room.
  absl::Status Define(const Tensor& to, const Tensor& from, const std::vector<std::string>& sizes) {
    for (const auto& [symbol, value] : SizesOf(to, from, sizes)) Assign(symbol, value);
    return CopyWhole(to, from);
  }

  absl::Status Lower(const Condition& condition) {
    Emit(condition);
    return absl::OkStatus();
  }

  absl::Status Lower(const ReadSize& read) {
    return Load(read.symbol, RangeOf(read.symbol), read.from);
  }

  absl::Status Lower(const View& view) {
    WHET_ASSIGN_OR_RETURN(const int buffer, BufferOf(view.from));
    routine_.tensors[view.to.name] = buffer;
    return absl::OkStatus();
  }

  absl::Status Lower(const OpaqueCall& opaque) {
    std::span<const Tensor> arguments = opaque.arguments;
    if (opaque.in_place) {
      WHET_RETURN_IF_ERROR(CopyWhole(opaque.results[0], arguments[0], /*may_move=*/true));
      arguments = arguments.subspan(1);
    }
    Routine::Call call = NewCall(opaque.routine);
    Routine::Choice choice;
    for (const Tensor& argument : arguments) {
      WHET_ASSIGN_OR_RETURN(choice.buffers.emplace_back(), BufferOf(argument));
    }
    for (const Tensor& result : opaque.results) {
      WHET_ASSIGN_OR_RETURN(choice.buffers.emplace_back(), BufferOf(result));
      temporaries_.NoteWrite(result.name, ByteCount(result), choice);
    }
    call.shared = routine_.AddTemporary({});
    WHET_RETURN_IF_ERROR(
        temporaries_.Enlarge(*call.shared, opaque.workspace_bytes, call.description, choice));
    call.opaque = opaque.routine;
    call.sizes = opaque.sizes;
    call.choices = {std::move(choice)};
    routine_.calls.push_back(std::move(call));
    return absl::OkStatus();
  }

  absl::Status LowerArm(const Branch& branch, const Branch::Arm& arm) {
    WHET_RETURN_IF_ERROR(Lower(arm.block));
    for (size_t i = 0; i < arm.results.size(); ++i) {
      WHET_RETURN_IF_ERROR(Define(branch.results[i], arm.results[i], branch.sizes));
    }
    return absl::OkStatus();
  }

  absl::Status Lower(const Branch& branch) {
    const int to_second = Emit(Routine::Jump{branch.condition});
    WHET_RETURN_IF_ERROR(LowerArm(branch, branch.arms[0]));
    const int to_end = Emit(Routine::Jump{0});
    JumpHereFrom(to_second);
    WHET_RETURN_IF_ERROR(LowerArm(branch, branch.arms[1]));
    JumpHereFrom(to_end);
    return absl::OkStatus();
  }

  // Returns the jumps that leave the loop. The last of them counts the turn.
  absl::StatusOr<std::vector<int>> LowerTests(const Loop& loop) {
    std::vector<int> exits;
    if (loop.most_turns) {
      exits.push_back(Emit(Routine::Jump{*loop.most_turns - Index::Symbol(loop.turn)}));
    }
    if (loop.condition) {
      const std::string goes_on = NewVariable();
      WHET_RETURN_IF_ERROR(Load(goes_on, {0, 1}, loop.carried[*loop.condition].current));
      exits.push_back(Emit(Routine::Jump{Index::Symbol(goes_on)}));
    }
    WHET_CHECK(!exits.empty(), "a loop has a count or a condition");
    std::get<Routine::Jump>(routine_.calls[exits.back()].control).limited = loop.limited;
    return exits;
  }

  absl::Status LowerScanned(const Loop& loop, const Loop::Scanned& scanned) {
    const Extent turn = Index::Symbol(loop.turn);
    const Extent position = scanned.reverse ? scanned.whole.shape[0] - 1 - turn : turn;
    const Extent bytes = ByteCount(scanned.slice);
    return EmitCopy(scanned.slice, scanned.whole,
                    {.bytes = bytes, .room = bytes, .from_offset = position * bytes});
  }

  absl::Status LowerCollected(const Loop& loop, const Loop::Collected& collected) {
    const Extent turn = Index::Symbol(loop.turn);
    const Extent bytes = ByteCount(collected.piece);
    const Extent all = ByteCount(collected.whole);
    Extent offset = collected.reverse ? all - (turn + 1) * bytes : turn * bytes;
    if (const auto rows = OneOf(loop.sizes, collected.whole.shape[0])) {
      Assign(*rows, Index::Symbol(*rows) + collected.rows);
      offset = all - bytes;
    }
    return EmitCopy(collected.whole, collected.piece,
                    {.bytes = bytes, .room = all, .to_offset = offset});
  }

  // The next sizes may depend on the current ones, as do the copies. So they are worked out and
  // checked first, and take effect last.
  absl::Status LowerCarried(const Loop& loop) {
    Assignments later;
    for (const Loop::Carried& carried : loop.carried) {
      for (const auto& [symbol, value] : SizesOf(carried.current, carried.next, loop.sizes)) {
        const std::string next = NewVariable();
        Emit(
            Routine::Set{.symbol = next, .range = RangeOf(symbol), .value = value, .name = symbol});
        later.emplace_back(symbol, Index::Symbol(next));
      }
    }
    for (const Loop::Carried& carried : loop.carried) {
      WHET_RETURN_IF_ERROR(CopyWhole(carried.current, carried.next));
    }
    for (const auto& [symbol, value] : later) Assign(symbol, value);
    return absl::OkStatus();
  }

  absl::Status Lower(const Loop& loop) {
    for (const Loop::Carried& carried : loop.carried) {
      WHET_RETURN_IF_ERROR(Define(carried.current, carried.initial, loop.sizes));
    }
    for (const Loop::Collected& collected : loop.collected) {
      if (const auto rows = OneOf(loop.sizes, collected.whole.shape[0])) {
        Emit(Routine::Set{.symbol = *rows});
      }
    }
    // The turn ends one past its range.
    const Routine::Set count{.symbol = loop.turn, .range = {0, kMaxOpenSize}, .name = loop.turn};
    Emit(count);

    const int top = Here();
    WHET_ASSIGN_OR_RETURN(const std::vector<int> exits, LowerTests(loop));
    for (const auto& scanned : loop.scanned) WHET_RETURN_IF_ERROR(LowerScanned(loop, scanned));
    WHET_RETURN_IF_ERROR(Lower(loop.body));
    for (const auto& each : loop.collected) WHET_RETURN_IF_ERROR(LowerCollected(loop, each));
    WHET_RETURN_IF_ERROR(LowerCarried(loop));
    Routine::Set advance = count;
    advance.value = Index::Symbol(loop.turn) + 1;
    Emit(advance);
    Emit(Routine::Jump{0, top});
    for (const int exit : exits) JumpHereFrom(exit);

    for (const auto& [initial, current, next, last] : loop.carried) {
      for (const auto& [symbol, value] : SizesOf(last, current, loop.sizes)) Assign(symbol, value);
      WHET_RETURN_IF_ERROR(Lower(View{current, last}));
    }
    return absl::OkStatus();
  }

  const ModelSignature& signature_;
  const StepOrder& order_;
  const int first_workload_;
  const absl::FunctionRef<absl::Status(int)> add_step_;
  Temporaries& temporaries_;
  Routine& routine_;
  std::string node_;  // Of the action that is being lowered.
  std::map<std::pair<std::string, std::string>, int> workloads_;
  int variables_ = 0;
};

}  // namespace

absl::Status LowerFlow(const ModelSignature& signature, const StepOrder& order, int first_workload,
                       absl::FunctionRef<absl::Status(int)> add_step, Temporaries& temporaries,
                       Routine& routine) {
  return FlowLowering(signature, order, first_workload, add_step, temporaries, routine)
      .Lower(signature.flow);
}

}  // namespace whet
