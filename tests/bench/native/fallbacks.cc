// Counts the blocks of a model's Winograd layers, and those that their guards send to the plain
// form, for one input. It runs the default plan's workloads as written, and each guard's tests on
// what its workload was given.
#include <algorithm>
#include <cstdio>

#include "client/cli/run/npy.h"
#include "client/driver/load_model.h"
#include "compiler/codegen/jit.h"
#include "compiler/graph/planning/plan.h"
#include "compiler/schedule/implementations/implementation.h"
#include "proto/status.h"
#include "tests/compiler/codegen/failing_blocks.h"

namespace whet {
namespace {

class FallbackCounter {
 public:
  absl::Status Run(const Model& model, const Array& input) {
    WHET_ASSIGN_OR_RETURN(const Partition partition, PartitionGraph(model.program, {}));
    const Plan plan = MakePlan(partition, {}, HostTarget(), {});
    WHET_ASSIGN_OR_RETURN(tensors_, runner_.Run(partition.prepack, model.weights));
    tensors_.insert(model.weights.begin(), model.weights.end());
    for (const Operand& operand : model.program.operands) {
      if (!operand.constant) tensors_.emplace(operand.tensor.name, input);
    }
    for (const auto& [whole, bytes] : partition.whole_bytes) {
      tensors_.emplace(whole, Array(Type::kF32, {bytes.Evaluate({}) / ByteSize(Type::kF32)}));
    }
    for (const Step& step : partition.steps) {
      const Program& workload = partition.workloads[step.workload].program;
      Arrays operands;
      for (const Operand& operand : workload.operands) {
        const Tensor& tensor = operand.tensor;
        operands.emplace(
            tensor.name,
            tensors_.at(step.tensors.at(tensor.name)).Reshaped(Evaluate(tensor.shape, {})));
      }
      const Schedule& schedule = plan.workloads[step.workload].variants[0].schedule;
      WHET_RETURN_IF_ERROR(
          Count(*FindImplementation(schedule.implementation)->rewrite(workload), operands));
      WHET_ASSIGN_OR_RETURN(const Arrays outputs, runner_.Run(workload, operands));
      for (const auto& [name, array] : outputs) Keep(partition, step.tensors.at(name), array);
    }
    std::printf("%zu %zu\n", blocks_, failed_);
    return absl::OkStatus();
  }

 private:
  void Keep(const Partition& partition, const std::string& name, const Array& array) {
    tensors_.emplace(name, array);
    const auto found = partition.parts.find(name);
    if (found == partition.parts.end()) return;
    const Part& part = found->second;
    const int64_t row = part.row > 0 ? part.row : array.size();
    const std::span<float> whole = tensors_.at(part.whole).elements<float>();
    for (int64_t i = 0; i < array.size(); ++i) {
      whole[part.offset + i / row * part.row_stride + i % row] = array.elements<float>()[i];
    }
  }

  absl::Status Count(const Rewritten& rewritten, const Arrays& operands) {
    for (const Guard& guard : rewritten.guards) {
      WHET_ASSIGN_OR_RETURN(const Array fails, FailingBlocks(rewritten, guard, operands, runner_));
      blocks_ += fails.size();
      failed_ += std::ranges::count(fails.elements<bool>(), true);
    }
    return absl::OkStatus();
  }

  OneOffRunner runner_;
  Arrays tensors_;
  size_t blocks_ = 0;
  size_t failed_ = 0;
};

absl::Status PrintFallbacks(const char* model_path, const char* input_path) {
  WHET_ASSIGN_OR_RETURN(const Model model, LoadModel(model_path, {}));
  WHET_ASSIGN_OR_RETURN(const Array input, ReadNpy(input_path));
  return FallbackCounter().Run(model, input);
}

}  // namespace
}  // namespace whet

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fputs("usage: fallbacks MODEL INPUT.npy, for an f32 model of one fixed input\n", stderr);
    return 2;
  }
  const absl::Status status = whet::PrintFallbacks(argv[1], argv[2]);
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
