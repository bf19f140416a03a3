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
absl::StatusOr<Routine> AssemblePrepack(const Executable& executable, const Target& target,
                                        int threads) {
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
    WHET_ASSIGN_OR_RETURN(Kernel kernel, CompileOneOff(listed.program, target, listed.symbol));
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

// Without its prepack.
absl::StatusOr<Executable> CompileRun(ModelSignature signature, Arrays weights,
                                      const TargetPlan& planned, int position,
                                      const ExecutableOptions& options) {
  const bool baked = !options.runtime_weights;
  if (!baked) weights.clear();
  Packing packing(signature.weights, weights, signature.identity, planned.partition.prepack, baked);
  Executable executable{.name = options.name.empty() ? "model" : options.name,
                        .flags = options.flags,
                        .target = planned.target,
                        .position = position,
                        .signature = std::move(signature),
                        .weights = std::move(weights),
                        .packing = std::move(packing)};
  WHET_RETURN_IF_ERROR(AssembleRun(planned.partition, planned.plan, options, executable));
  return executable;
}

void MergePackings(std::vector<Executable>& executables) {
  std::vector<const Packing*> packings;
  for (const Executable& executable : executables) packings.push_back(&executable.packing);
  std::vector<std::vector<int>> positions;
  const Packing merged = Packing::Merge(packings, positions);
  for (Executable& executable : executables) {
    executable.packing = merged;
    for (Routine::Buffer& buffer : executable.run.buffers) {
      if (!buffer.constant) continue;
      buffer.constant = positions[executable.position][*buffer.constant];
      buffer.address.offset = *merged.values()[*buffer.constant].offset;
    }
  }
}

// One prepack, for the features that all the targets have, gives the same bytes on every machine.
absl::Status AddPrepack(std::span<Executable> executables, int threads) {
  if (executables.front().packing.baked()) return absl::OkStatus();
  Target common = executables.back().target;
  for (const Executable& other : executables) {
    std::erase_if(common.features, [&](const std::string& f) { return !other.target.Has(f); });
  }
  WHET_ASSIGN_OR_RETURN(const Routine prepack,
                        AssemblePrepack(executables.front(), common, threads));
  for (Executable& executable : executables) executable.prepack = prepack;
  return absl::OkStatus();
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

absl::StatusOr<std::vector<Executable>> CompileExecutables(Model model,
                                                           std::span<const TargetPlan> plans,
                                                           ExecutableOptions options) {
  ModelSignature signature{.inputs = model.Inputs(),
                           .dimensions = model.dimensions,
                           .identity = IdentifyGraph(model.program, model.flow),
                           .conditions = model.conditions,
                           .flow = model.flow,
                           .computed = model.ComputedSymbols(),
                           .squeezed_axes = model.squeezed_axes};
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
  std::vector<Executable> executables;
  for (const TargetPlan& planned : plans) {
    signature.step_nodes = NodesOfSteps(model, planned.partition);
    const int position = static_cast<int>(executables.size());
    WHET_ASSIGN_OR_RETURN(Executable executable,
                          CompileRun(signature, model.weights, planned, position, options));
    executables.push_back(std::move(executable));
  }
  if (executables.size() > 1) MergePackings(executables);
  WHET_RETURN_IF_ERROR(AddPrepack(executables, options.threads));
  return executables;
}

absl::StatusOr<Executable> CompileExecutable(ModelSignature signature, Arrays weights,
                                             const Partition& partition, const Plan& plan,
                                             const Target& target,
                                             const ExecutableOptions& options) {
  WHET_ASSIGN_OR_RETURN(Executable executable, CompileRun(std::move(signature), std::move(weights),
                                                          {partition, plan, target}, 0, options));
  WHET_RETURN_IF_ERROR(AddPrepack({&executable, 1}, options.threads));
  return executable;
}

}  // namespace whet
