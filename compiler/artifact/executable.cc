#include "compiler/artifact/executable.h"

#include <algorithm>

#include "compiler/artifact/assemble/assemble.h"
#include "compiler/artifact/memory_plan.h"
#include "compiler/graph/step_nodes.h"
#include "compiler/ir/text/text.h"
#include "proto/status.h"

namespace whet {
namespace {

// The middle one of those that the user named, or else a size that is neither tiny nor huge.
int64_t TypicalSize(const Dimension& dimension) {
  constexpr int64_t kModerate = 128;
  if (!dimension.typical.empty()) return dimension.typical[(dimension.typical.size() - 1) / 2];
  return std::clamp(kModerate, dimension.range.lowest, dimension.range.highest);
}

// Adds one buffer for each value, at the value's own position.
absl::Status AddBuffersOfValues(const Executable& executable, Routine& routine) {
  absl::flat_hash_map<std::string, int64_t> bases;
  for (const Operand& weight : executable.signature.weights) {
    bases.emplace(weight.tensor.name, kWhetFirstTensor + bases.size());
  }
  for (const Packing::Value& value : executable.packing.values()) {
    if (!value.program) {
      routine.Add({.address = {bases.at(value.tensor.name), 0}});
    } else if (value.offset) {
      routine.Add({.address = {kWhetPacked, *value.offset}});
    } else {
      WHET_ASSIGN_OR_RETURN(const int64_t bytes,
                            MostBytes(ByteCount(value.tensor), {}, "a constant"));
      routine.AddTemporary({bytes});
    }
  }
  return absl::OkStatus();
}

// A routine that computes each value of the executable's packing.
absl::StatusOr<Routine> AssemblePrepack(const Executable& executable, int threads) {
  const std::vector<Packing::Value>& values = executable.packing.values();
  Routine routine{.tensor_count = std::ssize(executable.signature.weights)};
  absl::flat_hash_map<std::string, size_t> numbers_by_text;
  std::map<int, size_t> numbers_by_value;
  for (int i = 0; i < values.size(); ++i) {
    const std::optional<Program>& program = values[i].program;
    if (!program) continue;
    const auto [found, is_new] =
        numbers_by_text.emplace(ToString(*program), routine.kernels.size());
    numbers_by_value[i] = found->second;
    if (!is_new) continue;
    routine.kernels.push_back(
        {.symbol = Cat(executable.name, "_whet_prepack_", found->second), .program = *program});
  }
  const auto compile = [&](const Routine::Kernel& listed) -> SharedCode {
    WHET_ASSIGN_OR_RETURN(Kernel kernel,
                          CompileOneOff(listed.program, executable.target, listed.symbol));
    WHET_RETURN_IF_ERROR(CheckSelfContained(kernel));
    return std::make_shared<const KernelCode>(KernelCode{std::move(kernel)});
  };
  WHET_RETURN_IF_ERROR(CompileKernels(routine, threads, compile));

  WHET_RETURN_IF_ERROR(AddBuffersOfValues(executable, routine));
  for (const auto& [value, number] : numbers_by_value) {
    const Program& program = routine.kernels[number].program;
    const Kernel& kernel = routine.kernels[number].code->kernel;
    Routine::Choice choice{.kernel = number};
    for (const KernelArgument& argument : kernel.arguments) {
      const Operand* operand = program.FindOperand(argument.tensor.name);
      choice.buffers.push_back(
          operand == nullptr ? value : values[value].operands[operand - program.operands.data()]);
    }
    routine.calls.push_back({.description = "the weights, or a bias or a scale is too large for "
                                            "this library; compile the model with those weights",
                             .choices = {std::move(choice)},
                             .shared = routine.AddTemporary({kernel.shared_bytes.Evaluate({})})});
    routine.scratch_bytes =
        std::max(routine.scratch_bytes, WholeLines(kernel.scratch_bytes.Evaluate({})));
  }
  routine.PlanArena();
  return routine;
}

}  // namespace

bool ModelSignature::IsComputed(const Extent& extent) const {
  std::set<std::string> symbols;
  extent.CollectSymbols(symbols);
  return std::ranges::any_of(symbols, [&](const std::string& s) { return computed.contains(s); });
}

bool ModelSignature::IsSizedByRun(const Tensor& output) const {
  return std::ranges::any_of(output.shape, [&](const Extent& size) { return IsComputed(size); });
}

std::vector<std::string> ModelSignature::InputSymbols() const {
  std::vector<std::string> symbols;
  for (const auto& [name, dimension] : dimensions) {
    if (!dimension.definition && !computed.contains(name)) symbols.push_back(name);
  }
  return symbols;
}

Sizes ModelSignature::TypicalSizes() const {
  Sizes sizes;
  for (const auto& [name, dimension] : dimensions) sizes[name] = TypicalSize(dimension);
  // A definition may use another that comes later.
  for (Sizes before; before != sizes;) {
    before = sizes;
    for (const auto& [name, dimension] : dimensions) {
      if (dimension.definition) sizes[name] = dimension.definition->Evaluate(sizes);
    }
  }
  return sizes;
}

absl::StatusOr<Executable> CompileExecutable(Model model, const Partition& partition,
                                             const Plan& plan, const Target& target,
                                             ExecutableOptions options) {
  ModelSignature signature{.inputs = model.Inputs(),
                           .dimensions = model.dimensions,
                           .identity = IdentifyGraph(model.program, model.flow),
                           .conditions = model.conditions,
                           .flow = model.flow,
                           .computed = model.ComputedSymbols(),
                           .squeezed_axes = model.squeezed_axes,
                           .step_nodes = NodesOfSteps(model, partition)};
  for (const Operand& operand : model.program.operands) {
    if (!operand.constant) continue;
    signature.weights.push_back(operand);
    options.runtime_weights |= !model.weights.contains(operand.tensor.name);
  }
  for (const Tensor& output : model.Outputs()) {
    const std::string& name = model.output_names[signature.outputs.size()];
    signature.outputs.push_back({{name, output.type, output.shape}});
    signature.output_tensors.push_back(output.name);
  }
  return CompileExecutable(std::move(signature), std::move(model.weights), partition, plan, target,
                           options);
}

absl::StatusOr<Executable> CompileExecutable(ModelSignature signature, Arrays weights,
                                             const Partition& partition, const Plan& plan,
                                             const Target& target,
                                             const ExecutableOptions& options) {
  const bool baked = !options.runtime_weights;
  if (!baked) weights.clear();
  Packing packing(signature.weights, weights, signature.identity, partition.prepack, baked);
  Executable executable{options.name,         options.flags,      target,
                        std::move(signature), std::move(weights), std::move(packing)};
  WHET_RETURN_IF_ERROR(AssembleRun(partition, plan, options, executable));
  if (!baked) {
    WHET_ASSIGN_OR_RETURN(executable.prepack, AssemblePrepack(executable, options.threads));
  }
  return executable;
}

}  // namespace whet
