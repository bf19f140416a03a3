#include "compiler/artifact/assemble.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "compiler/artifact/memory_plan.h"
#include "compiler/backends/library_call.h"
#include "compiler/codegen/jit.h"
#include "compiler/codegen/kernel.h"
#include "compiler/ir/text/text.h"
#include "compiler/runtime/cpu.h"
#include "proto/status.h"

namespace whet {
namespace {

std::string KernelSymbol(const std::string& prefix, size_t number) { return Cat(prefix, number); }

// Calls compile(0) to compile(count - 1), on all CPUs.
absl::StatusOr<std::vector<Kernel>> CompileAll(
    size_t count, const std::function<absl::StatusOr<Kernel>(size_t)>& compile) {
  std::vector<absl::StatusOr<Kernel>> results(count);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < count; i = next++) results[i] = compile(i);
  };
  {
    std::vector<std::jthread> helpers;
    const size_t threads = std::min<size_t>(count, WhetUsableCpus());
    while (helpers.size() + 1 < threads) helpers.emplace_back(work);
    work();
  }
  std::vector<Kernel> kernels;
  for (absl::StatusOr<Kernel>& result : results) {
    WHET_RETURN_IF_ERROR(result.status());
    WHET_RETURN_IF_ERROR(CheckSelfContained(*result));
    kernels.push_back(*std::move(result));
  }
  return kernels;
}

Assembly Finish(Routine routine, std::vector<Kernel> kernels) {
  routine.PlanArena();
  Assembly assembly{.routine = std::move(routine)};
  for (Kernel& kernel : kernels) assembly.objects.push_back(std::move(kernel.object));
  return assembly;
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

class RunAssembler {
 public:
  RunAssembler(const Model& model, const Partition& partition, const Plan& plan,
               const std::string& name, Packing& packing)
      : partition_(partition),
        plan_(plan),
        name_(name),
        prefix_(Cat(name, "_whet_kernel_")),
        packing_(packing),
        ranges_(RangesOfSymbols(model)) {
    int64_t base = kWhetFirstTensor;
    for (const Operand& operand : model.program.operands) {
      if (operand.constant) continue;
      inputs_.insert(operand.tensor.name);
      buffers_[operand.tensor.name] = routine_.AddFixed({base++, 0});
    }
    for (const std::string& output : model.program.outputs) {
      buffers_[output] = routine_.AddFixed({base++, 0});
    }
  }

  absl::StatusOr<Assembly> Assemble(const Target& target) && {
    WHET_RETURN_IF_ERROR(Compile(target));
    for (const Step& step : partition_.steps) WHET_RETURN_IF_ERROR(AddStep(step));
    return Finish(std::move(routine_), std::move(kernels_));
  }

 private:
  // Steps share their kernels if they have the same one of these.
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

  absl::Status Compile(const Target& target) {
    std::vector<std::pair<const Use*, const Variant*>> jobs;
    for (const Step& step : partition_.steps) {
      const auto [use, is_new] = first_kernels_.emplace(UseOf(step), jobs.size());
      if (!is_new) continue;
      for (const Variant& variant : plan_.workloads[step.workload].variants) {
        if (variant.schedule.IsGenerated()) jobs.emplace_back(&use->first, &variant);
      }
    }
    const auto compile = [&](size_t i) -> absl::StatusOr<Kernel> {
      const auto [use, variant] = jobs[i];
      const Workload& workload = partition_.workloads[use->first];
      absl::StatusOr<Kernel> kernel = CompileKernel(workload.program, variant->schedule, target,
                                                    KernelSymbol(prefix_, i), use->second);
      if (!kernel.ok()) return Annotate(kernel.status(), workload.label);
      return kernel;
    };
    WHET_ASSIGN_OR_RETURN(kernels_, CompileAll(jobs.size(), compile));
    return absl::OkStatus();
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
      WHET_ASSIGN_OR_RETURN(Routine::Choice choice,
                            variant.schedule.IsGenerated()
                                ? KernelChoice(step, number++, shared_bytes)
                                : LibraryChoice(step, variant.schedule, call));
      choice.backend = variant.schedule.backend;
      choice.implementation = variant.schedule.implementation;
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
  absl::StatusOr<Routine::Choice> KernelChoice(const Step& step, size_t number,
                                               int64_t& shared_bytes) {
    const Kernel& kernel = kernels_[number];
    Routine::Choice choice{.kernel = KernelSymbol(prefix_, number)};
    for (const KernelArgument& argument : kernel.arguments) {
      WHET_ASSIGN_OR_RETURN(choice.buffers.emplace_back(), BufferFor(argument, step));
    }
    WHET_ASSIGN_OR_RETURN(const int64_t shared, MostBytesIn(step, kernel.shared_bytes));
    WHET_ASSIGN_OR_RETURN(const int64_t scratch, MostBytesIn(step, kernel.scratch_bytes));
    shared_bytes = std::max(shared_bytes, shared);
    routine_.scratch_bytes = std::max(routine_.scratch_bytes, WholeLines(scratch));
    return choice;
  }

  // Adds the operation's symbolic fields to the sizes of `call`.
  absl::StatusOr<Routine::Choice> LibraryChoice(const Step& step, const Schedule& schedule,
                                                Routine::Call& call) {
    const Workload& workload = partition_.workloads[step.workload];
    absl::StatusOr<LibraryCall> matched = MakeLibraryCall(workload.program, schedule);
    if (!UseOf(step).second.empty())
      matched = BadInput("a library cannot take rows that lie apart");
    WHET_RETURN_IF_ERROR(Annotate(matched.status(), workload.label));
    Routine::Delegation delegation{*std::move(matched), std::ssize(call.sizes)};
    for (auto& [word, value] : delegation.call.symbolic) {
      value = Substitute(value, {.symbols = step.sizes});
      call.sizes.push_back(value);
    }

    const auto slot = static_cast<int64_t>(routine_.library_calls.size() * sizeof(void*));
    Routine::Choice choice{.kernel = RuntimeSymbol(name_, "WhetLibraryKernel"),
                           .buffers = {routine_.AddFixed({kWhetLibrarySlots, slot})}};
    for (const auto& [tensor, prepack] : delegation.call.arguments) {
      WHET_ASSIGN_OR_RETURN(choice.buffers.emplace_back(), BufferFor({tensor, prepack}, step));
    }
    const WhetOperation& operation = delegation.call.operation;
    if (operation.constant_weights != 0) {
      const int weights = choice.buffers[operation.views[kWhetWeights].argument];
      delegation.weights_offset = routine_.buffers[weights].address.offset;
    }
    routine_.library_calls.push_back(std::move(delegation));
    return choice;
  }

  absl::StatusOr<int> BufferFor(const KernelArgument& argument, const Step& step) {
    if (!argument.prepack) {
      const std::string& name = step.tensors.at(argument.tensor.name);
      if (const auto known = buffers_.find(name); known != buffers_.end()) return known->second;
      if (const auto found = partition_.parts.find(name); found != partition_.parts.end()) {
        const Part& part = found->second;
        WHET_ASSIGN_OR_RETURN(const int whole, BufferOfWhole(part.whole));
        return buffers_[name] =
                   routine_.AddPart(whole, part.offset * ByteSize(argument.tensor.type));
      }
      if (!packing_.IsConstant(name)) {
        WHET_ASSIGN_OR_RETURN(const int64_t bytes, MostBytesIn(step, ByteCount(argument.tensor)));
        return buffers_[name] = routine_.AddTemporary(bytes);
      }
    }
    WHET_RETURN_IF_ERROR(MostBytesIn(step, ByteCount(argument.tensor)).status());
    return routine_.AddFixed({kWhetPacked, packing_.Place(argument, step)});
  }

  absl::StatusOr<int> BufferOfWhole(const std::string& name) {
    if (const auto known = buffers_.find(name); known != buffers_.end()) return known->second;
    WHET_ASSIGN_OR_RETURN(const int64_t bytes,
                          MostBytes(partition_.whole_bytes.at(name), ranges_, "a concatenation"));
    return buffers_[name] = routine_.AddTemporary(bytes);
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
  std::string name_;
  std::string prefix_;
  Packing& packing_;
  SymbolRanges ranges_;
  std::set<std::string> inputs_;
  absl::flat_hash_map<std::string, int> buffers_;  // By the graph's name for the tensor.
  std::vector<Kernel> kernels_;
  std::map<Use, size_t> first_kernels_;
  Routine routine_;
};

// Adds one buffer for each value, at the value's own position.
absl::Status AddBuffersOfValues(const Model& model, const Packing& packing, Routine& routine) {
  absl::flat_hash_map<std::string, int64_t> bases;
  for (const Operand& operand : model.program.operands) {
    if (operand.constant) bases.emplace(operand.tensor.name, kWhetFirstTensor + bases.size());
  }
  for (const Packing::Value& value : packing.values()) {
    if (!value.program) {
      routine.AddFixed({bases.at(value.tensor.name), 0});
    } else if (value.offset) {
      routine.AddFixed({kWhetPacked, *value.offset});
    } else {
      WHET_ASSIGN_OR_RETURN(const int64_t bytes,
                            MostBytes(ByteCount(value.tensor), {}, "a constant"));
      routine.AddTemporary(bytes);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Assembly> AssembleRun(const Model& model, const Partition& partition,
                                     const Plan& plan, const Target& target,
                                     const std::string& name, Packing& packing) {
  return RunAssembler(model, partition, plan, name, packing).Assemble(target);
}

absl::StatusOr<Assembly> AssemblePrepack(const Model& model, const Packing& packing,
                                         const Target& target, const std::string& name) {
  const std::string prefix = Cat(name, "_whet_prepack_");
  const std::vector<Packing::Value>& values = packing.values();
  std::vector<const Program*> programs;
  absl::flat_hash_map<std::string, size_t> numbers_by_text;
  std::map<int, size_t> numbers_by_value;
  for (int i = 0; i < values.size(); ++i) {
    const std::optional<Program>& program = values[i].program;
    if (!program) continue;
    const auto [found, is_new] = numbers_by_text.emplace(ToString(*program), programs.size());
    if (is_new) programs.push_back(&*program);
    numbers_by_value[i] = found->second;
  }
  const auto compile = [&](size_t i) {
    return CompileOneOff(*programs[i], target, KernelSymbol(prefix, i));
  };
  WHET_ASSIGN_OR_RETURN(std::vector<Kernel> kernels, CompileAll(programs.size(), compile));

  Routine routine;
  WHET_RETURN_IF_ERROR(AddBuffersOfValues(model, packing, routine));
  for (const auto& [value, number] : numbers_by_value) {
    const Program& program = *programs[number];
    const Kernel& kernel = kernels[number];
    Routine::Choice choice{.kernel = KernelSymbol(prefix, number)};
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
  return Finish(std::move(routine), std::move(kernels));
}

SymbolRanges RangesOfSymbols(const Model& model) {
  SymbolRanges ranges;
  for (const auto& [name, dimension] : model.dimensions) ranges[name] = dimension.range;
  return ranges;
}

}  // namespace whet
