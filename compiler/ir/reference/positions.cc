#include "compiler/ir/reference/positions.h"

#include <algorithm>
#include <cstring>
#include <set>

namespace whet::reference {
namespace {

constexpr int64_t kLeastElements = 1 << 16;
// The largest tensor has at least this many elements at each position.
constexpr int64_t kLeastElementsPerPosition = 4;

// Starts with every dimension as a position, and rules out those that cannot be one. A variable is
// a *channel* if it indexes such a dimension, as it does in a constant, which differs along it.
class PositionFinder {
 public:
  explicit PositionFinder(const Program& program) : program_(program) {
    for (const Operand& operand : program.operands) {
      const int64_t size = AddTensor(operand.tensor, !operand.constant);
      if (!operand.constant) largest_input_ = std::max(largest_input_, size);
    }
    for (const Stage& stage : program.stages) {
      largest_ = std::max(largest_, AddTensor(stage.tensor, true));
    }
    largest_ = std::max(largest_, largest_input_);
  }

  std::map<std::string, PositionDims> Find() && {
    if (largest_ < kLeastElements || largest_input_ == 0) return {};
    for (const Stage& stage : program_.stages) NoteUses(stage);
    do {
      while (Propagate()) {
      }
    } while (RuleOutOneLastDim());
    std::map<std::string, PositionDims> result;
    for (const auto& [name, dims] : tensors_) {
      for (const Dim& dim : dims) result[name].push_back(dim.is_position);
    }
    return result;
  }

 private:
  struct Dim {
    int64_t extent;
    bool is_position;
    std::vector<std::set<Var>> reads;  // The variables of each index that is not a constant.
    std::set<Var> axis;                // Of the stage that writes it, if one does.
  };

  // Returns its size.
  int64_t AddTensor(const Tensor& tensor, bool has_positions) {
    std::vector<Dim>& dims = tensors_[tensor.name];
    for (const int64_t extent : Evaluate(tensor.shape, {})) dims.push_back({extent, has_positions});
    return ElementCount(tensor.shape).Evaluate({});
  }

  void NoteUses(const Stage& stage) {
    for (size_t d = 0; d < stage.axes.size(); ++d) {
      tensors_[stage.tensor.name][d].axis = {stage.axes[d]};
    }
    Visit(stage.body, [&](const Expr& node) {
      // A maximum over values that repeat would be right although it left most of them out.
      if (node->op != Op::kSum) channels_.insert(node->vars.begin(), node->vars.end());
      if (node->op != Op::kRead) return;
      std::vector<Dim>& dims = tensors_[node->tensor.name];
      for (size_t d = 0; d < std::min(dims.size(), node->indices.size()); ++d) {
        std::set<Var> vars;
        node->indices[d].CollectVars(vars);
        if (!vars.empty()) dims[d].reads.push_back(std::move(vars));
      }
    });
  }

  // Returns whether anything changed.
  bool Propagate() {
    const size_t known = channels_.size();
    bool changed = false;
    const auto are_channels = [&](const std::set<Var>& vars) {
      return !vars.empty() && std::ranges::includes(channels_, vars);
    };
    for (auto& [name, dims] : tensors_) {
      for (Dim& dim : dims) {
        if (dim.is_position) {
          dim.is_position = !are_channels(dim.axis) &&
                            (dim.reads.empty() || !std::ranges::all_of(dim.reads, are_channels));
          changed = changed || !dim.is_position;
        }
        if (dim.is_position) continue;
        channels_.insert(dim.axis.begin(), dim.axis.end());
        for (const std::set<Var>& vars : dim.reads) channels_.insert(vars.begin(), vars.end());
      }
    }
    return changed || channels_.size() > known;
  }

  // Without weights nothing says where the channels are, and they are taken to come last.
  bool RuleOutOneLastDim() {
    for (auto& [name, dims] : tensors_) {
      int64_t positions = 1;
      int64_t size = 1;
      Dim* last = nullptr;
      for (Dim& dim : dims) {
        size *= dim.extent;
        if (!dim.is_position || dim.extent <= 1) continue;
        positions *= dim.extent;
        last = &dim;
      }
      const bool is_main_input = program_.FindOperand(name) != nullptr &&
                                 size * kLeastElementsPerPosition > largest_input_;
      if (last != nullptr && ((is_main_input && positions == size) ||
                              positions * kLeastElementsPerPosition > largest_)) {
        last->is_position = false;
        return true;
      }
    }
    return false;
  }

  const Program& program_;
  std::map<std::string, std::vector<Dim>> tensors_;
  std::set<Var> channels_;
  int64_t largest_input_ = 0;
  int64_t largest_ = 0;
};

}  // namespace

std::map<std::string, PositionDims> FindPositionDims(const Program& program) {
  return PositionFinder(program).Find();
}

PositionLayout::PositionLayout(const std::vector<int64_t>& shape, const PositionDims& dims) {
  size_t outer = shape.size();
  while (outer > 0 && !dims[outer - 1]) run_length *= shape[--outer];
  int64_t stride = run_length;
  for (size_t d = outer; d-- > 0; stride *= shape[d]) {
    std::vector<int64_t>& offsets = dims[d] ? starts : runs;
    const size_t inner = offsets.size();
    offsets.resize(inner * shape[d]);
    for (size_t i = inner; i < offsets.size(); ++i) offsets[i] = offsets[i - inner] + stride;
  }
}

void CopyPositions(const Array& from, const PositionLayout& from_layout,
                   const std::vector<int64_t>& sources, const Array& to,
                   const PositionLayout& to_layout) {
  const int64_t bytes = ByteSize(to.type());
  // Both runs are of trailing dimensions, so the shorter divides the longer.
  const int64_t length = std::min(from_layout.run_length, to_layout.run_length);
  const int64_t count = std::ssize(to_layout.runs) * to_layout.run_length;
  for (int64_t element = 0; element < count; element += length) {
    const auto run_in = [&](const Array& array, const PositionLayout& layout) {
      return array.data() +
             bytes * (layout.runs[element / layout.run_length] + element % layout.run_length);
    };
    const std::byte* source = run_in(from, from_layout);
    std::byte* target = run_in(to, to_layout);
    for (size_t p = 0; p < sources.size(); ++p) {
      std::memmove(target + bytes * to_layout.starts[p],
                   source + bytes * from_layout.starts[sources[p]], bytes * length);
    }
  }
}

}  // namespace whet::reference
