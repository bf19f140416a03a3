#include "compiler/artifact/assemble/assemble.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "compiler/artifact/assemble/lower_flow.h"
#include "compiler/artifact/assemble/temporaries.h"
#include "compiler/artifact/device/device_code.h"
#include "compiler/artifact/device/steps.h"
#include "compiler/artifact/memory_plan.h"
#include "compiler/schedule/device.h"
#include "proto/status.h"

namespace whet {
namespace {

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
  RunAssembler(const Partition& partition, const Plan& plan, Executable& executable)
      : partition_(partition),
        plan_(plan),
        executable_(executable),
        routine_(executable.run),
        temporaries_(executable.signature, partition, executable.run) {}

  absl::Status Assemble(const ExecutableOptions& options) {
    const ModelSignature& signature = executable_.signature;
    WHET_RETURN_IF_ERROR(AddCallersTensors());
    ListKernels();
    const auto compile = [&](const Routine::Kernel& kernel) -> SharedCode {
      SharedCode code = Compile(kernel, options);
      if (code.ok()) return code;
      return Annotate(code.status(), partition_.workloads[kernel.workload].label);
    };
    WHET_RETURN_IF_ERROR(CompileKernels(routine_, options.threads, compile));
    const StepOrder order = OrderSteps(partition_, signature.flow, signature.output_tensors);
    WHET_RETURN_IF_ERROR(LowerFlow(signature, order, static_cast<int>(partition_.workloads.size()),
                                   std::bind_front(&RunAssembler::AddStep, this), temporaries_,
                                   routine_));
    WHET_RETURN_IF_ERROR(CheckPlaces(routine_));
    routine_.PlanArena();
    return absl::OkStatus();
  }

 private:
  // A workload and its row strides. Steps for which these are equal share their kernels.
  using Use = std::pair<int, RowStrides>;

  // An output whose size is not known in advance is a temporary that outlives the run.
  absl::Status AddCallersTensors() {
    const ModelSignature& signature = executable_.signature;
    const auto add_tensor = [&] {
      return routine_.Add({.address = {kWhetFirstTensor + routine_.tensor_count++, 0}});
    };
    for (const Operand& input : signature.inputs) {
      inputs_.insert(input.tensor.name);
      routine_.tensors[input.tensor.name] = add_tensor();
    }
    for (size_t i = 0; i < signature.outputs.size(); ++i) {
      const Tensor& output = signature.outputs[i].tensor;
      const std::string& name = signature.output_tensors[i];
      int buffer = add_tensor();
      if (signature.IsSizedByRun(output)) {
        WHET_ASSIGN_OR_RETURN(
            buffer, temporaries_.BufferOf(name, ByteCount(output), Cat("'", output.name, "'")));
      }
      routine_.results.push_back(routine_.tensors[name] = buffer);
    }
    return absl::OkStatus();
  }

  Use UseOf(const Step& step) const {
    RowStrides row_strides;
    for (const auto& [argument, tensor] : step.tensors) {
      const auto part = partition_.parts.find(tensor);
      if (part == partition_.parts.end() || part->second.row_stride == 0) continue;
      row_strides[argument] = {part->second.row, part->second.row_stride};
    }
    return {step.workload, std::move(row_strides)};
  }

  // Weights that are given later need not be exact in a half type, as those of the file are.
  Schedule ForTheseWeights(Schedule schedule) const {
    if (schedule.implementation == "halved" && !executable_.packing.baked()) {
      schedule.implementation = "direct";
    }
    return schedule;
  }

  // One for each variant of each use, in the order of the variants.
  void ListKernels() {
    const int position = executable_.position;
    const std::string stem =
        Cat(executable_.name, "_whet_", position == 0 ? "" : Cat("target_", position, "_"));
    int generated = 0;
    for (const Step& step : partition_.steps) {
      const auto [use, is_new] = first_kernels_.emplace(UseOf(step), routine_.kernels.size());
      if (!is_new) continue;
      for (const Variant& variant : plan_.workloads[step.workload].variants) {
        const char* caller =
            IsDeviceBackend(variant.schedule.backend) ? "WhetDeviceKernel" : "WhetLibraryKernel";
        routine_.kernels.push_back({variant.schedule.IsGenerated()
                                        ? Cat(stem, "kernel_", generated++)
                                        : RuntimeSymbol(executable_.name, caller),
                                    step.workload, partition_.workloads[step.workload].program,
                                    ForTheseWeights(variant.schedule), use->first.second});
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

  absl::Status AddStep(int position) {
    const Step& step = partition_.steps[position];
    const std::vector<std::string>& nodes = executable_.signature.step_nodes;
    const Workload& workload = partition_.workloads[step.workload];
    const WorkloadPlan& plan = plan_.workloads[step.workload];
    const std::set<std::string> symbols = Symbols(workload.program);
    const Extent work = WorkOf(workload.program);
    Routine::Call call{.label = workload.label,
                       .description = Describe(step),
                       .nodes = nodes.empty() ? "" : nodes[position],
                       .workload = step.workload,
                       .work = InModel(step, work),
                       .timings = TimingsOf(plan, work)};
    for (const std::string& symbol : symbols) call.sizes.push_back(step.sizes.at(symbol));

    call.shared = routine_.AddTemporary({});
    size_t number = first_kernels_.at(UseOf(step));
    for (const Variant& variant : plan.variants) {
      WHET_ASSIGN_OR_RETURN(Routine::Choice choice, ChoiceOf(step, number++, *call.shared, call));
      if (&variant == &plan.variants.back()) call.choices.push_back(choice);
      for (const SymbolRanges& region : variant.regions) {
        choice.box = BoxOf(region, symbols);
        call.choices.push_back(choice);
      }
    }
    routine_.calls.push_back(std::move(call));
    return absl::OkStatus();
  }

  // Enlarges the buffer `shared` to what the kernel needs.
  absl::StatusOr<Routine::Choice> ChoiceOf(const Step& step, size_t number, int shared,
                                           Routine::Call& call) {
    const KernelCode& code = *routine_.kernels[number].code;
    const Kernel& kernel = code.kernel;
    Routine::Choice choice{.kernel = number};
    if (code.library) {
      const auto slot = static_cast<int64_t>(routine_.library_calls.size() * sizeof(void*));
      choice.buffers.push_back(routine_.Add({.address = {kWhetLibrarySlots, slot}}));
    }
    if (code.device != nullptr) {
      const auto slot = static_cast<int64_t>(routine_.device_calls.size() * sizeof(void*));
      choice.buffers.push_back(routine_.Add({.address = {kWhetDeviceSlots, slot}}));
    }
    for (const KernelArgument& argument : kernel.arguments) {
      WHET_ASSIGN_OR_RETURN(choice.buffers.emplace_back(), BufferFor(argument, step));
      if (argument.prepack || !routine_.kernels[number].program.IsOutput(argument.tensor.name)) {
        continue;
      }
      temporaries_.NoteWrite(step.tensors.at(argument.tensor.name),
                             InModel(step, ByteCount(argument.tensor)), choice);
    }
    if (code.library) AddLibraryUse(step, *code.library, choice, call);
    if (code.device != nullptr)
      WHET_RETURN_IF_ERROR(AddDeviceUse(step, *code.device, choice, call));
    WHET_RETURN_IF_ERROR(
        temporaries_.Enlarge(shared, InModel(step, kernel.shared_bytes), TensorOf(step), choice));
    const Extent scratch_bytes = InModel(step, kernel.scratch_bytes);
    WHET_ASSIGN_OR_RETURN(const Room scratch, temporaries_.RoomFor(scratch_bytes, TensorOf(step)));
    if (scratch.grows) {
      choice.scratch_bytes = scratch_bytes;
    } else {
      routine_.scratch_bytes = std::max(routine_.scratch_bytes, WholeLines(scratch.bytes));
    }
    return choice;
  }

  // Adds the operation's symbolic fields to the sizes of `call`.
  void AddLibraryUse(const Step& step, const LibraryCall& library, const Routine::Choice& choice,
                     Routine::Call& call) {
    Routine::LibraryUse use{library, std::ssize(call.sizes)};
    for (auto& [word, value] : use.call.symbolic) {
      value = InModel(step, value);
      call.sizes.push_back(value);
    }
    if (library.operation.constant_weights != 0) {
      use.weights = choice.buffers[library.operation.views[kWhetWeights].argument];
    }
    routine_.library_calls.push_back(std::move(use));
  }

  // Puts the step's tensors on the device, and adds its temporaries and the sizes of its launches.
  absl::Status AddDeviceUse(const Step& step, const DeviceCode& device, Routine::Choice& choice,
                            Routine::Call& call) {
    for (size_t i = 0; i < device.places.size(); ++i) {
      if (device.places[i] != DeviceCode::Place::kDevice) continue;
      routine_.buffers[choice.buffers[i + 1]].on_device = true;
    }
    for (const Extent& bytes : device.temporaries) {
      const int buffer = choice.buffers.emplace_back(routine_.AddTemporary({}));
      routine_.buffers[buffer].on_device = true;
      WHET_RETURN_IF_ERROR(
          temporaries_.Enlarge(buffer, InModel(step, bytes), TensorOf(step), choice));
    }
    Routine::DeviceUse use{choice.kernel, std::ssize(call.sizes), {}, choice.buffers};
    const Sizes typical = executable_.signature.TypicalSizes();
    for (const auto& [symbol, size] : step.sizes) use.typical[symbol] = size.Evaluate(typical);
    for (const Extent& size : device.sizes) call.sizes.push_back(InModel(step, size));
    routine_.device_calls.push_back(std::move(use));
    return absl::OkStatus();
  }

  absl::StatusOr<int> BufferFor(const KernelArgument& argument, const Step& step) {
    Packing& packing = executable_.packing;
    const Extent bytes = InModel(step, ByteCount(argument.tensor));
    if (!argument.prepack) {
      const std::string& name = step.tensors.at(argument.tensor.name);
      if (const auto part = partition_.parts.find(name); part != partition_.parts.end()) {
        return temporaries_.BufferOfPart(name, part->second, argument.tensor.type);
      }
      if (routine_.tensors.contains(name) || !packing.IsConstant(name)) {
        return temporaries_.BufferOf(name, bytes, TensorOf(step));
      }
    }
    WHET_RETURN_IF_ERROR(MostBytes(bytes, {}, TensorOf(step)).status());
    const int constant = packing.Place(argument, step);
    const int64_t offset = *packing.values()[constant].offset;
    return routine_.Add({.address = {kWhetPacked, offset}, .constant = constant});
  }

  static Extent InModel(const Step& step, const Extent& extent) {
    return Substitute(extent, {.symbols = step.sizes});
  }

  // For a message.
  std::string TensorOf(const Step& step) const {
    return Cat("a tensor of ", partition_.workloads[step.workload].label);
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
  Temporaries temporaries_;
  std::set<std::string> inputs_;
  std::map<Use, size_t> first_kernels_;
};

}  // namespace

absl::Status AssembleRun(const Partition& partition, const Plan& plan,
                         const ExecutableOptions& options, Executable& executable) {
  return RunAssembler(partition, plan, executable).Assemble(options);
}

}  // namespace whet
