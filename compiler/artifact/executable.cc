#include "compiler/artifact/executable.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "compiler/artifact/memory_plan.h"
#include "compiler/ir/text/text.h"
#include "proto/status.h"

namespace whet {
namespace {

// Gives each of the routine's kernels its code.
absl::Status CompileKernels(Routine& routine, int threads,
                            absl::FunctionRef<SharedCode(const Routine::Kernel&)> compile) {
  std::vector<SharedCode> results(routine.kernels.size());
  BuildInParallel(results.size(), threads,
                  [&](size_t i) { results[i] = compile(routine.kernels[i]); });
  for (size_t i = 0; i < results.size(); ++i) {
    WHET_ASSIGN_OR_RETURN(routine.kernels[i].code, std::move(results[i]));
  }
  return absl::OkStatus();
}

std::vector<Range> BoxOf(const SymbolRanges& region, const std::set<std::string>& symbols) {
  std::vector<Range> box;
  for (const std::string& symbol : symbols) {
    const auto found = region.find(symbol);
    box.push_back(found == region.end() ? Range{0, Index::kLimit} : found->second);
  }
  return box;
}

// Grows as the time of a workload does, roughly.
Extent WorkOf(const Program& workload) {
  Extent work = 0;
  for (const Stage& stage : workload.stages) {
    Extent each = 1;
    Visit(stage.body, [&](const Expr& expr) {
      if (!IsReduction(expr->op)) return;
      Extent terms = 1;
      for (const Var& var : expr->vars) terms = terms * var.extent();
      each = each + terms;
    });
    work = work + ElementCount(stage.tensor.shape) * each;
  }
  return work;
}

std::vector<WhetTiming> TimingsOf(const WorkloadPlan& plan, const Extent& work) {
  std::vector<WhetTiming> timings;
  for (const PlannedPoint& planned : plan.points) {
    if (planned.record) {
      timings.push_back({work.Evaluate(planned.point.sizes), planned.record->cost_us});
    }
  }
  std::ranges::stable_sort(timings, {}, &WhetTiming::work);
  return timings;
}

// Fills an executable's `run`, and places every constant that it reads in the packing.
class RunAssembler {
 public:
  RunAssembler(const Partition& partition, const Plan& plan, Executable& executable)
      : partition_(partition),
        plan_(plan),
        executable_(executable),
        routine_(executable.run),
        ranges_(executable.signature.Ranges()) {}

  absl::Status Assemble(const ExecutableOptions& options) {
    int64_t base = kWhetFirstTensor;
    for (const Operand& input : executable_.signature.inputs) {
      inputs_.insert(input.tensor.name);
      routine_.tensors[input.tensor.name] = routine_.Add({.address = {base++, 0}});
    }
    for (const std::string& output : executable_.signature.output_tensors) {
      routine_.tensors[output] = routine_.Add({.address = {base++, 0}});
    }
    ListKernels();
    const auto compile = [&](const Routine::Kernel& kernel) -> SharedCode {
      SharedCode code = Compile(kernel, options);
      if (code.ok()) return code;
      return Annotate(code.status(), partition_.workloads[kernel.workload].label);
    };
    WHET_RETURN_IF_ERROR(CompileKernels(routine_, options.threads, compile));
    for (const Step& step : partition_.steps) WHET_RETURN_IF_ERROR(AddStep(step));
    routine_.PlanArena();
    return absl::OkStatus();
  }

 private:
  // A workload and its row strides. Steps for which these are equal share their kernels.
  using Use = std::pair<int, RowStrides>;

  Use UseOf(const Step& step) const {
    RowStrides row_strides;
    for (const auto& [argument, tensor] : step.tensors) {
      const auto part = partition_.parts.find(tensor);
      if (part == partition_.parts.end() || part->second.row_stride == 0) continue;
      row_strides[argument] = {part->second.row, part->second.row_stride};
    }
    return {step.workload, std::move(row_strides)};
  }

  // One for each variant of each use, in the order of the variants.
  void ListKernels() {
    int generated = 0;
    for (const Step& step : partition_.steps) {
      const auto [use, is_new] = first_kernels_.emplace(UseOf(step), routine_.kernels.size());
      if (!is_new) continue;
      for (const Variant& variant : plan_.workloads[step.workload].variants) {
        routine_.kernels.push_back({variant.schedule.IsGenerated()
                                        ? Cat(executable_.name, "_whet_kernel_", generated++)
                                        : RuntimeSymbol(executable_.name, "WhetLibraryKernel"),
                                    step.workload, partition_.workloads[step.workload].program,
                                    variant.schedule, use->first.second});
      }
    }
  }

  SharedCode Compile(const Routine::Kernel& kernel, const ExecutableOptions& options) const {
    if (options.kernel_source) return options.kernel_source(kernel.workload, kernel.row_strides);
    WHET_ASSIGN_OR_RETURN(KernelCode code,
                          CompileSchedule(kernel.program, kernel.schedule, executable_.target,
                                          kernel.symbol, kernel.row_strides));
    return std::make_shared<const KernelCode>(std::move(code));
  }

  absl::Status AddStep(const Step& step) {
    const Workload& workload = partition_.workloads[step.workload];
    const WorkloadPlan& plan = plan_.workloads[step.workload];
    const std::set<std::string> symbols = Symbols(workload.program);
    const Extent work = WorkOf(workload.program);
    Routine::Call call{.label = workload.label,
                       .description = Describe(step),
                       .workload = step.workload,
                       .work = Substitute(work, {.symbols = step.sizes}),
                       .timings = TimingsOf(plan, work)};
    for (const std::string& symbol : symbols) call.sizes.push_back(step.sizes.at(symbol));

    int64_t shared_bytes = 0;
    size_t number = first_kernels_.at(UseOf(step));
    for (const Variant& variant : plan.variants) {
      WHET_ASSIGN_OR_RETURN(Routine::Choice choice, ChoiceOf(step, number++, call, shared_bytes));
      if (&variant == &plan.variants.back()) call.choices.push_back(choice);
      for (const SymbolRanges& region : variant.regions) {
        choice.box = BoxOf(region, symbols);
        call.choices.push_back(choice);
      }
    }
    call.shared = routine_.AddTemporary(shared_bytes);
    routine_.calls.push_back(std::move(call));
    return absl::OkStatus();
  }

  // Raises `shared_bytes` to what the kernel needs.
  absl::StatusOr<Routine::Choice> ChoiceOf(const Step& step, size_t number, Routine::Call& call,
                                           int64_t& shared_bytes) {
    const KernelCode& code = *routine_.kernels[number].code;
    const Kernel& kernel = code.kernel;
    Routine::Choice choice{.kernel = number};
    if (code.library) {
      const auto slot = static_cast<int64_t>(routine_.library_calls.size() * sizeof(void*));
      choice.buffers.push_back(routine_.Add({.address = {kWhetLibrarySlots, slot}}));
    }
    for (const KernelArgument& argument : kernel.arguments) {
      WHET_ASSIGN_OR_RETURN(choice.buffers.emplace_back(), BufferFor(argument, step));
    }
    if (code.library) AddLibraryUse(step, *code.library, choice, call);
    WHET_ASSIGN_OR_RETURN(const int64_t shared, MostBytesIn(step, kernel.shared_bytes));
    WHET_ASSIGN_OR_RETURN(const int64_t scratch, MostBytesIn(step, kernel.scratch_bytes));
    shared_bytes = std::max(shared_bytes, shared);
    routine_.scratch_bytes = std::max(routine_.scratch_bytes, WholeLines(scratch));
    return choice;
  }

  // Adds the operation's symbolic fields to the sizes of `call`.
  void AddLibraryUse(const Step& step, const LibraryCall& library, const Routine::Choice& choice,
                     Routine::Call& call) {
    Routine::LibraryUse use{library, std::ssize(call.sizes)};
    for (auto& [word, value] : use.call.symbolic) {
      value = Substitute(value, {.symbols = step.sizes});
      call.sizes.push_back(value);
    }
    if (library.operation.constant_weights != 0) {
      use.weights = choice.buffers[library.operation.views[kWhetWeights].argument];
    }
    routine_.library_calls.push_back(std::move(use));
  }

  absl::StatusOr<int> BufferFor(const KernelArgument& argument, const Step& step) {
    Packing& packing = executable_.packing;
    if (!argument.prepack) {
      const std::string& name = step.tensors.at(argument.tensor.name);
      if (routine_.tensors.contains(name)) return routine_.tensors[name];
      if (const auto found = partition_.parts.find(name); found != partition_.parts.end()) {
        const Part& part = found->second;
        WHET_ASSIGN_OR_RETURN(const int whole, BufferOfWhole(part.whole));
        return routine_.tensors[name] =
                   routine_.AddPart(whole, part.offset * ByteSize(argument.tensor.type));
      }
      if (!packing.IsConstant(name)) {
        WHET_ASSIGN_OR_RETURN(const int64_t bytes, MostBytesIn(step, ByteCount(argument.tensor)));
        return routine_.tensors[name] = routine_.AddTemporary(bytes);
      }
    }
    WHET_RETURN_IF_ERROR(MostBytesIn(step, ByteCount(argument.tensor)).status());
    const int constant = packing.Place(argument, step);
    const int64_t offset = *packing.values()[constant].offset;
    return routine_.Add({.address = {kWhetPacked, offset}, .constant = constant});
  }

  absl::StatusOr<int> BufferOfWhole(const std::string& name) {
    if (routine_.tensors.contains(name)) return routine_.tensors[name];
    WHET_ASSIGN_OR_RETURN(const int64_t bytes,
                          MostBytes(partition_.whole_bytes.at(name), ranges_, "a concatenation"));
    return routine_.tensors[name] = routine_.AddTemporary(bytes);
  }

  absl::StatusOr<int64_t> MostBytesIn(const Step& step, const Extent& bytes) const {
    return MostBytes(Substitute(bytes, {.symbols = step.sizes}), ranges_,
                     Cat("a tensor of ", partition_.workloads[step.workload].label));
  }

  std::string Describe(const Step& step) const {
    std::set<std::string> read;
    for (const auto& [operand, tensor] : step.tensors) {
      if (inputs_.contains(tensor)) read.insert(Cat("'", tensor, "'"));
    }
    return Cat("step ", routine_.calls.size(), " (", partition_.workloads[step.workload].label, ")",
               read.empty() ? "" : "; check the values of ", absl::StrJoin(read, " and "));
  }

  const Partition& partition_;
  const Plan& plan_;
  Executable& executable_;
  Routine& routine_;
  SymbolRanges ranges_;
  std::set<std::string> inputs_;
  std::map<Use, size_t> first_kernels_;
};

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
      routine.AddTemporary(bytes);
    }
  }
  return absl::OkStatus();
}

// A routine that computes each value of the executable's packing.
absl::StatusOr<Routine> AssemblePrepack(const Executable& executable, int threads) {
  const std::vector<Packing::Value>& values = executable.packing.values();
  Routine routine;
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
                             .shared = routine.AddTemporary(kernel.shared_bytes.Evaluate({}))});
    routine.scratch_bytes =
        std::max(routine.scratch_bytes, WholeLines(kernel.scratch_bytes.Evaluate({})));
  }
  routine.PlanArena();
  return routine;
}

}  // namespace

SymbolRanges ModelSignature::Ranges() const {
  SymbolRanges ranges;
  for (const auto& [name, dimension] : dimensions) ranges[name] = dimension.range;
  return ranges;
}

absl::StatusOr<Executable> CompileExecutable(Model model, const Partition& partition,
                                             const Plan& plan, const Target& target,
                                             ExecutableOptions options) {
  const Program& graph = model.program;
  ModelSignature signature{.output_tensors = graph.outputs,
                           .dimensions = model.dimensions,
                           .identity = IdentifyGraph(graph)};
  for (const Operand& operand : graph.operands) {
    (operand.constant ? signature.weights : signature.inputs).push_back(operand);
    options.runtime_weights |= operand.constant && !model.weights.contains(operand.tensor.name);
  }
  absl::flat_hash_map<std::string, const Tensor*> tensors;
  for (const Stage& stage : graph.stages) tensors[stage.tensor.name] = &stage.tensor;
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const Tensor& tensor = *tensors.at(graph.outputs[i]);
    signature.outputs.push_back({{model.output_names[i], tensor.type, tensor.shape}});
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
  WHET_RETURN_IF_ERROR(RunAssembler(partition, plan, executable).Assemble(options));
  if (!baked) {
    WHET_ASSIGN_OR_RETURN(executable.prepack, AssemblePrepack(executable, options.threads));
  }
  return executable;
}

}  // namespace whet
