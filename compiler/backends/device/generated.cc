#include "compiler/backends/device/generated.h"

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>
#include <set>

#include "absl/container/flat_hash_set.h"
#include "compiler/backends/view.h"
#include "compiler/schedule/contraction.h"
#include "compiler/schedule/device.h"
#include "compiler/schedule/implementations/implementation.h"
#include "proto/status.h"

namespace whet::device {
namespace {

using Choices = std::map<std::string, int>;

constexpr char kDirect[] = "direct";
constexpr char kRows[] = "rows";
constexpr int kUsualBlock = 256;
constexpr int kFewLanes = 8;
constexpr int kUnrolled = 4;
// With fewer elements than this, a large GPU has threads to spare.
constexpr int64_t kManyElements = 1 << 18;

// Defaults are chosen before sizes are known, as if every symbol had a moderate one.
int64_t Guess(std::span<const Var> vars) { return ValueWithSymbolsAt(CountOf(vars), 128); }

bool HasReduction(const Expr& expr) {
  return AnyNode(expr, [](const Expr& node) { return IsReduction(node->op); });
}

// Those that every element evaluates, and that are inside no other.
std::vector<Expr> OuterReductions(const Expr& body) {
  std::vector<Expr> found;
  absl::flat_hash_set<const ExprNode*> seen;
  for (std::vector<Expr> pending = {body}; !pending.empty();) {
    const Expr node = pending.back();
    pending.pop_back();
    if (!seen.insert(node.get()).second || node->op == Op::kWhen) continue;
    if (IsReduction(node->op)) {
      found.push_back(node);
    } else if (node->op == Op::kLookup) {
      pending.push_back(node->operands[0]);
    } else {
      pending.insert(pending.end(), node->operands.begin(), node->operands.end());
    }
  }
  return found;
}

std::vector<Expr> AllReductions(const Expr& body) {
  std::vector<Expr> found;
  Visit(body, [&](const Expr& node) {
    if (IsReduction(node->op)) found.push_back(node);
  });
  return found;
}

// Of the stage's longest reduction that threads could share; 0 if it has none.
int64_t TermsOf(const Stage& stage) {
  int64_t most = 0;
  for (const Expr& reduction : OuterReductions(stage.body)) {
    most = std::max(most, Guess(reduction->vars));
  }
  return most;
}

std::optional<Index> StrideIn(const Expr& read, const Var& var) {
  return Flatten(read->indices, read->tensor.shape).StrideOf(var);
}

// Whether a thread for each element would leave the device idle, or have neighbouring threads read
// far apart where those of a row would read side by side.
bool PrefersRows(const Program& workload, const Stage& stage) {
  const int64_t terms = TermsOf(stage);
  if (terms < kWarpLanes) return false;
  if (stage.axes.empty() || (terms >= kUsualBlock && Guess(stage.axes) < kManyElements / 16)) {
    return true;
  }
  return std::ranges::any_of(OuterReductions(stage.body), [&](const Expr& reduction) {
    return std::ranges::any_of(Reads(reduction), [&](const Expr& read) {
      const std::optional<Index> across = StrideIn(read, stage.axes.back());
      return !IsConstantRead(workload, read) && StrideIn(read, reduction->vars.back()) == 1 &&
             across != 0 && across != 1;
    });
  });
}

bool StaysInRow(const Expr& read, const Stage& reader, size_t row_axes) {
  if (reader.axes.size() < row_axes || read->indices.size() < row_axes) return false;
  for (size_t d = 0; d < row_axes; ++d) {
    const Var& axis = reader.axes[d];
    if (read->indices[d] != Index(axis) || read->tensor.shape[d] != axis.extent()) return false;
  }
  return true;
}

// If every reduction is a statistic of a row, which only the same row reads: how many axes count
// the rows.
std::optional<size_t> RowAxesOf(const Program& workload) {
  // Inlining may copy a stage once for each read of it.
  constexpr int kMostReadsOfStages = 12;
  if (workload.stages.size() < 2 || workload.outputs.size() != 1) return std::nullopt;
  std::optional<size_t> row_axes;
  std::set<std::string> in_rows;  // The statistics, and the stages that depend on them.
  int reads = 0;
  for (const Stage& stage : workload.stages) {
    if (const size_t reductions = AllReductions(stage.body).size(); reductions > 0) {
      if (reductions != OuterReductions(stage.body).size() ||
          row_axes.value_or(stage.axes.size()) != stage.axes.size()) {
        return std::nullopt;
      }
      row_axes = stage.axes.size();
      in_rows.insert(stage.tensor.name);
    }
    for (const Expr& read : Reads(stage.body)) {
      if (workload.FindStage(read->tensor.name) != nullptr) ++reads;
      if (!in_rows.contains(read->tensor.name)) continue;
      if (!StaysInRow(read, stage, *row_axes)) return std::nullopt;
      in_rows.insert(stage.tensor.name);
    }
  }
  return reads <= kMostReadsOfStages && in_rows.contains(workload.outputs[0]) ? row_axes
                                                                              : std::nullopt;
}

// Stores a constant that a reduction reads so that neighbouring threads read neighbouring elements.
class ConstantPacker {
 public:
  ConstantPacker(const Program& workload, DeviceProgram& program)
      : workload_(workload), program_(program) {}

  // The threads differ in the last variable of a reduction if they share it, and else in the last
  // axis.
  Stage Pack(Stage stage, bool shared) {
    const std::optional<Expr> reduction = MainReduction(stage.body);
    if (!reduction || (!shared && stage.axes.empty())) return stage;
    const Expr& term = (*reduction)->operands[0];
    if (term->op != Op::kMul) return stage;
    std::vector<Var> order = patterns::Concatenated(stage.axes, (*reduction)->vars);
    if (!shared) {
      const auto last_axis = order.begin() + std::ssize(stage.axes) - 1;
      std::rotate(last_axis, last_axis + 1, order.end());
    }
    const auto weights = std::ranges::find_if(
        term->operands, [&](const Expr& factor) { return IsConstantRead(workload_, factor); });
    if (weights == term->operands.end()) return stage;
    if (const std::optional<Expr> packed = Packed(*weights, order)) {
      stage.body = ReplaceNode(stage.body, *weights, *packed);
    }
    return stage;
  }

 private:
  std::optional<Expr> Packed(const Expr& read, std::vector<Var> order) {
    const std::set<Var> used = FreeVars(read);
    if (!used.contains(order.back()) || StrideIn(read, order.back()) == 1) return std::nullopt;
    std::erase_if(order, [&](const Var& var) { return !used.contains(var); });
    const std::optional<int64_t> count = CountOf(order).AsConstant();
    if (!count || count > ElementCount(read->tensor.shape).AsConstant()) return std::nullopt;
    std::optional<patterns::View> view = patterns::View::OfConstant(workload_, read, order);
    if (!view) return std::nullopt;
    Tensor& tensor = view->argument.tensor;
    Program& prepack = *view->argument.prepack;
    tensor.name = UnusedName(workload_, Cat("packed", program_.packed.size()));
    prepack.outputs[0] = prepack.stages[0].tensor.name = tensor.name;
    program_.packed.push_back(view->argument);
    return Read(tensor, {order.begin(), order.end()});
  }

  const Program& workload_;
  DeviceProgram& program_;
};

int ChoiceIn(const Schedule& schedule, const std::string& name, int otherwise) {
  const auto found = schedule.choices.find(name);
  return found == schedule.choices.end() ? otherwise : found->second;
}

std::vector<Choices> DirectChoices(const Program& workload) {
  const auto reduces = [](const Stage& stage) { return HasReduction(stage.body); };
  if (std::ranges::any_of(workload.stages, reduces)) {
    return {{}, {{"block", 64}}, {{"block", 128}}, {{"block", 512}}};
  }
  std::vector<Choices> choices = {{}, {{"unroll", kUnrolled}}, {{"block", 128}}, {{"block", 512}}};
  if (Guess(workload.stages.back().axes) >= kManyElements) std::swap(choices[0], choices[1]);
  return choices;
}

std::vector<Choices> RowChoices(const Stage& longest) {
  const int64_t terms = TermsOf(longest);
  std::vector<Choices> choices = {{}, {{"block", 64}}};
  if (terms <= 8 * kWarpLanes) {
    choices.insert(terms < 2 * kWarpLanes ? choices.begin() : choices.end(),
                   Choices{{"lanes", kFewLanes}});
  }
  if (terms >= kUsualBlock) {
    const bool few_rows = CountOf(longest.axes).is_constant() &&
                          Guess(longest.axes) * kWarpLanes < kManyElements / 16;
    choices.insert(few_rows || terms > 16 * kUsualBlock ? choices.begin() : choices.end(),
                   Choices{{"lanes", kUsualBlock}});
  }
  return choices;
}

}  // namespace

bool CanGenerate(const Program& workload) {
  const auto needs_libm = [](const Expr& node) {
    const Op op = node->op;
    return op == Op::kTan || op == Op::kSin || op == Op::kCos || op == Op::kPow ||
           (op == Op::kRem && IsFloat(node->type)) ||
           (IsTranscendental(op) && node->type != Type::kF32);
  };
  return !workload.stages.empty() && std::ranges::none_of(workload.stages, [&](const Stage& stage) {
    return AnyNode(stage.body, needs_libm);
  });
}

DeviceKernel PlainKernel(Stage stage) {
  const size_t rank = stage.axes.size();
  const bool unrolls = Guess(stage.axes) >= kManyElements && !HasReduction(stage.body);
  return {std::move(stage), rank, {}, kUsualBlock, 1, unrolls ? kUnrolled : 1};
}

std::vector<Schedule> GeneratedSchedules(const Program& workload) {
  const Stage& longest = *std::ranges::max_element(workload.stages, {}, TermsOf);
  const Stage& heaviest = *std::ranges::max_element(workload.stages, {}, [](const Stage& stage) {
    return static_cast<double>(TermsOf(stage)) * static_cast<double>(Guess(stage.axes));
  });
  std::vector<Schedule> schedules;
  const auto add = [&](const char* implementation, const Choices& choices) {
    schedules.push_back({kCudaBackend, implementation, {}, choices});
  };
  if (RowAxesOf(workload) || PrefersRows(workload, heaviest)) {
    for (const Choices& choices : RowChoices(longest)) add(kRows, choices);
    add(kDirect, {});
    return schedules;
  }
  for (const Choices& choices : DirectChoices(workload)) add(kDirect, choices);
  if (TermsOf(heaviest) >= kWarpLanes && Guess(heaviest.axes) < kManyElements) add(kRows, {});
  return schedules;
}

DeviceProgram LowerGenerated(const Program& workload, const Schedule& schedule) {
  const bool rows = schedule.implementation == kRows;
  const int block = ChoiceIn(schedule, "block", kUsualBlock);
  const int lanes = ChoiceIn(schedule, "lanes", kWarpLanes);
  DeviceProgram program;
  if (const std::optional<size_t> row_axes = rows ? RowAxesOf(workload) : std::nullopt) {
    Stage whole = *workload.FindStage(workload.outputs[0]);
    for (const Stage& stage : std::views::reverse(workload.stages)) {
      whole.body = InlineStage(whole.body, stage);
    }
    program.launches.emplace_back(
        DeviceKernel{whole, *row_axes, AllReductions(whole.body), block, lanes});
    return program;
  }
  ConstantPacker packer(workload, program);
  for (const Stage& stage : workload.stages) {
    const bool shares = rows && TermsOf(stage) >= kWarpLanes;
    DeviceKernel kernel{packer.Pack(stage, shares), stage.axes.size(), {}, block};
    if (shares) {
      kernel.shared = OuterReductions(kernel.stage.body);
      kernel.lanes = lanes;
    } else {
      kernel.unroll = ChoiceIn(schedule, "unroll", 1);
    }
    program.launches.emplace_back(std::move(kernel));
  }
  return program;
}

}  // namespace whet::device
