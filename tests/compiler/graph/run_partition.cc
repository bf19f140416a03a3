#include "tests/compiler/graph/run_partition.h"

#include "compiler/ir/reference/evaluate.h"
#include "compiler/ir/text/text.h"
#include "compiler/ir/verify.h"
#include "measure/judge/test_data.h"
#include "proto/status.h"
#include "tests/test_cases.h"

namespace whet {
namespace {

// Calls visit(position in the part, position in its whole).
template <typename Visit>
void ForEachElement(const Part& part, int64_t count, const Visit& visit) {
  for (int64_t i = 0; i < count; ++i) {
    visit(i, part.offset + (part.row == 0 ? i : i / part.row * part.row_stride + i % part.row));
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

absl::Status CheckRun(const Partition& partition, const Sizes& sizes, Reference& reference) {
  Arrays tensors = reference.operands();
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
  for (const auto& [name, array] : reference.outputs()) {
    if (array.size() == 0) continue;
    if (!tensors.contains(name)) return BadInput(name, " is never written");
    if (tensors.at(name).size() != array.size() || tensors.at(name).type() != array.type()) {
      return BadInput(name, " has the wrong size or type");
    }
  }
  return reference.Check(tensors);
}

absl::Status CompareRuns(const Program& graph, const Partition& partition, const Sizes& sizes) {
  const uint64_t seed = std::hash<std::string>()(ToString(graph)) + partition.steps.size();
  WHET_ASSIGN_OR_RETURN(const Reference ordinary,
                        MakeTestData(Specialize(graph, sizes), VariedSeed(seed)));
  for (HardCase& each : OrdinaryAndHard(ordinary, seed)) {
    WHET_RETURN_IF_ERROR(
        Annotate(CheckRun(partition, sizes, each.reference), Cat("with ", each.description)));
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
