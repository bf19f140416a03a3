#include "measure/rounds/model_weights.h"

#include <algorithm>
#include <utility>

#include "compiler/artifact/memory_plan.h"
#include "compiler/ir/reference/evaluate.h"
#include "compiler/ir/text/text.h"
#include "measure/harness/harness.h"
#include "measure/rounds/loaded_model.h"
#include "proto/status.h"

namespace whet {
namespace {

// The evaluator gets through about this much in the time that compiling takes.
constexpr double kMostEvaluatedWork = 1e5;

bool IsWorthCompiling(const Program& prepack) {
  double work = CountOperations(prepack, {});
  for (const Stage& stage : prepack.stages) {
    work += static_cast<double>(ElementCount(stage.tensor.shape).Evaluate({}));
  }
  return work > kMostEvaluatedWork;
}

}  // namespace

absl::Status BuildPackers(const Bench& bench, const Kernel& kernel) {
  for (const auto& [tensor, prepack] : kernel.arguments) {
    if (!prepack || !IsWorthCompiling(*prepack)) continue;
    WHET_RETURN_IF_ERROR(bench.kernel_cache.BuildOneOff(*prepack, bench.target).status());
  }
  return absl::OkStatus();
}

std::string ModelWeights::KeyOf(const KernelArgument& argument, const ModelStep& step) {
  if (!argument.prepack) return Cat("plain ", step.tensors.at(argument.tensor.name));
  std::string key = ToString(*argument.prepack);
  for (const Operand& operand : argument.prepack->operands) {
    const std::string& name = step.tensors.at(operand.tensor.name);
    key += Cat(name.size(), " ", name);
  }
  return key;
}

int64_t ModelWeights::BytesOf(const KernelArgument& argument, const ModelStep& step) {
  const Tensor& tensor = argument.tensor;
  return WholeLines(ElementCount(tensor.shape).Evaluate(step.workload->sizes) *
                    ByteSize(tensor.type));
}

void ModelWeights::Continue(std::shared_ptr<std::byte> memory) {
  next_ = memories_.emplace_back(std::move(memory)).get();
}

absl::StatusOr<std::byte*> ModelWeights::Place(const KernelArgument& argument,
                                               const ModelStep& step) {
  std::string key = KeyOf(argument, step);
  if (const auto known = places_.find(key); known != places_.end()) return known->second;
  if (argument.prepack) {
    WHET_RETURN_IF_ERROR(Pack(*argument.prepack, step, next_));
  } else {
    const Tensor& tensor = argument.tensor;
    Array array = ArrayAt(next_, tensor.type, Evaluate(tensor.shape, step.workload->sizes));
    data_.Fill(step.tensors.at(tensor.name), array);
  }
  return places_[std::move(key)] = std::exchange(next_, next_ + BytesOf(argument, step));
}

absl::Status ModelWeights::Pack(const Program& prepack, const ModelStep& step,
                                std::byte* destination) {
  Arrays operands;
  for (const Operand& operand : prepack.operands) {
    const auto& [name, type, shape] = operand.tensor;
    data_.Fill(step.tensors.at(name),
               operands.emplace(name, Array(type, Evaluate(shape, {}))).first->second);
  }
  if (!IsWorthCompiling(prepack)) {
    WHET_ASSIGN_OR_RETURN(const Arrays packed, Evaluate(prepack, operands));
    const Array& array = packed.at(prepack.outputs.front());
    std::copy_n(array.data(), array.byte_size(), destination);
    return absl::OkStatus();
  }

  WHET_ASSIGN_OR_RETURN(const Callable code,
                        bench_.kernel_cache.BuildOneOff(prepack, bench_.target));
  const Kernel& kernel = code.kernel();
  std::vector<void*> arguments;
  for (const KernelArgument& argument : kernel.arguments) {
    const auto operand = operands.find(argument.tensor.name);
    arguments.push_back(operand != operands.end() ? operand->second.data() : destination);
  }
  const int threads = bench_.target.threads;
  WHET_ASSIGN_OR_RETURN(const Workspace workspace,
                        Workspace::Make(kernel.shared_bytes.Evaluate({}),
                                        kernel.scratch_bytes.Evaluate({}), threads));
  Runnable packer;
  WHET_ASSIGN_OR_RETURN(packer.call, code.Bind(arguments, {}, threads));
  return packer.Run(bench_.pool, workspace);
}

}  // namespace whet
