#include "tests/compiler/graph/run_partition.h"

#include <cmath>
#include <random>

#include "compiler/ir/evaluate.h"
#include "compiler/ir/text.h"
#include "compiler/ir/verify.h"
#include "proto/status.h"

namespace whet {
namespace {

Arrays MakeUpOperands(const Program& graph, const Sizes& sizes) {
  std::mt19937_64 random(sizes.size());
  Arrays operands;
  for (const Operand& operand : graph.operands) {
    const bool real = IsFloat(operand.tensor.type);
    const auto [lowest, highest] =
        operand.values.value_or(real ? Operand::Values{-1, 1} : Operand::Values{0, 100});
    Array array(operand.tensor.type, Evaluate(operand.tensor.shape, sizes));
    std::uniform_real_distribution<double> values(lowest, real ? highest : highest + 1);
    for (int64_t i = 0; i < array.size(); ++i) array.SetReal(i, values(random));
    operands.emplace(operand.tensor.name, array);
  }
  return operands;
}

// Calls visit(position in the part, position in its whole).
template <typename Visit>
void ForEachElement(const Part& part, int64_t count, const Visit& visit) {
  for (int64_t i = 0; i < count; ++i) {
    visit(i, part.offset + (part.row == 0 ? i : i / part.row * part.pitch + i % part.row));
  }
}

// Keeps parts only in their wholes, so that two that overlap by mistake spoil each other.
class Memory {
 public:
  Memory(const Partition& partition, const Sizes& sizes, Arrays& tensors)
      : partition_(partition), sizes_(sizes), tensors_(tensors) {}

  Array Load(const std::string& name, Type type, const std::vector<int64_t>& shape) const {
    const auto part = partition_.parts.find(name);
    if (part == partition_.parts.end()) return tensors_.at(name).Reshaped(shape);
    const Array& whole = tensors_.at(part->second.whole);
    Array array(type, shape);
    ForEachElement(part->second, array.size(),
                   [&](int64_t i, int64_t at) { array.SetReal(i, whole.GetReal(at)); });
    return array;
  }

  absl::Status Store(const std::string& name, const Array& array) {
    const auto part = partition_.parts.find(name);
    if (part == partition_.parts.end()) {
      return tensors_.emplace(name, array).second ? absl::OkStatus() : BadInput("written twice");
    }
    const std::string& whole_name = part->second.whole;
    const int64_t count =
        partition_.whole_bytes.at(whole_name).Evaluate(sizes_) / ByteSize(array.type());
    Array& whole = tensors_.try_emplace(whole_name, Array(array.type(), {count})).first->second;
    ForEachElement(part->second, array.size(),
                   [&](int64_t i, int64_t at) { whole.SetReal(at, array.GetReal(i)); });
    return absl::OkStatus();
  }

 private:
  const Partition& partition_;
  const Sizes& sizes_;
  Arrays& tensors_;
};

absl::Status RunStep(const Workload& workload, const Step& step, const Sizes& model_sizes,
                     Memory& memory) {
  WHET_ASSIGN_OR_RETURN(const Program program, ParseProgram(workload.key));
  if (ToString(program) != workload.key) return BadInput("the key does not print as itself");
  Sizes sizes;
  SymbolRanges ranges;
  for (const auto& [symbol, extent] : step.sizes) {
    const int64_t size = sizes[symbol] = extent.Evaluate(model_sizes);
    ranges[symbol] = {size, size};
  }
  WHET_RETURN_IF_ERROR(Verify(program, ranges));
  Arrays operands;
  for (const Operand& operand : program.operands) {
    const auto& [name, type, shape] = operand.tensor;
    operands.emplace(name, memory.Load(step.tensors.at(name), type, Evaluate(shape, sizes)));
  }
  WHET_ASSIGN_OR_RETURN(const Arrays outputs, Evaluate(program, operands, sizes));
  for (const auto& [name, array] : outputs) {
    WHET_RETURN_IF_ERROR(memory.Store(step.tensors.at(name), array));
  }
  return absl::OkStatus();
}

absl::Status CompareOutput(const Array& expected, const Array& actual) {
  if (actual.size() != expected.size() || actual.type() != expected.type()) {
    return BadInput("wrong size or type");
  }
  const double tolerance = expected.type() == Type::kF32 ? 1e-4 : 1e-9;
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double want = expected.GetReal(i);
    const double got = actual.GetReal(i);
    if (got != want && !(std::isnan(got) && std::isnan(want)) &&
        !(std::abs(got - want) <= tolerance * (1 + std::abs(want)))) {
      return BadInput("element ", i, " is ", got, ", not ", want);
    }
  }
  return absl::OkStatus();
}

absl::Status CompareRuns(const Program& graph, const Partition& partition, const Sizes& sizes) {
  Arrays tensors = MakeUpOperands(graph, sizes);
  WHET_ASSIGN_OR_RETURN(const Arrays expected, Evaluate(graph, tensors, sizes));
  if (!partition.prepack.stages.empty()) {
    WHET_RETURN_IF_ERROR(Annotate(Verify(partition.prepack), "prepack"));
    WHET_ASSIGN_OR_RETURN(Arrays packed, Evaluate(partition.prepack, tensors));
    tensors.merge(packed);
  }
  Memory memory(partition, sizes, tensors);
  for (const Step& step : partition.steps) {
    const Workload& workload = partition.workloads[step.workload];
    WHET_RETURN_IF_ERROR(Annotate(RunStep(workload, step, sizes, memory), workload.key));
  }
  for (const auto& [name, array] : expected) {
    if (array.size() == 0) continue;
    if (!tensors.contains(name)) return BadInput(name, " is never written");
    WHET_RETURN_IF_ERROR(Annotate(CompareOutput(array, tensors.at(name)), name));
  }
  return absl::OkStatus();
}

}  // namespace

testing::AssertionResult ComputesTheSame(const Program& graph, const Partition& partition,
                                         const Sizes& sizes) {
  const absl::Status status = CompareRuns(graph, partition, sizes);
  if (status.ok()) return testing::AssertionSuccess();
  testing::AssertionResult failure = testing::AssertionFailure();
  failure << status.ToString() << "\n--- graph\n" << ToString(graph);
  for (const Workload& workload : partition.workloads) failure << "--- workload\n" << workload.key;
  return failure;
}

}  // namespace whet
