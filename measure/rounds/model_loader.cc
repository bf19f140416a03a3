#include "measure/rounds/model_loader.h"

#include <sys/mman.h>

#include <algorithm>
#include <numeric>

#include "compiler/runtime/libraries/calls.h"
#include "measure/harness/guarded_buffer.h"
#include "measure/harness/host_memory.h"
#include "proto/status.h"

namespace whet {
namespace {

using Role = ModelTensor::Role;

constexpr char kTooLarge[] = "the models are too large to measure on this machine";

Array ArrayAt(std::byte* data, Type type, std::vector<int64_t> shape) {
  return {type, std::move(shape), std::shared_ptr<std::byte>(std::shared_ptr<void>(), data)};
}

// The TypicalSize of the first float tensor that `step` reads from an earlier one, or 0.
double InputSizeOf(const ModelStep& step, const LoadedModel& loaded) {
  for (const Operand& operand : step.workload->sized.operands) {
    const std::string& name = step.tensors.at(operand.tensor.name);
    const ModelTensor& tensor = loaded.source->tensors.at(name);
    if (tensor.given() || !IsFloat(tensor.type)) continue;
    if (!loaded.executable.run.tensors.contains(name)) continue;  // No kernel touches it.
    return TypicalSize(loaded.Elements(name, 0, tensor.elements));
  }
  return 0;
}

}  // namespace

Array LoadedModel::Elements(const std::string& name, int64_t first, int64_t count) const {
  const Type type = source->tensors.at(name).type;
  const Routine::Buffer& buffer = executable.run.buffers[executable.run.tensors.at(name)];
  std::byte* const start = session.Locate(buffer.address) + first * ByteSize(type);
  if (buffer.address.base != kWhetDeviceArena) return ArrayAt(start, type, {count});
  const Array copy(type, {count});
  Gpu::ExitUnlessOk(gpu->Download(start, {copy.data(), static_cast<size_t>(copy.byte_size())}));
  return copy;
}

void LoadedModel::Store(const std::string& name, int64_t first, const Array& elements) const {
  const Routine::Buffer& buffer = executable.run.buffers[executable.run.tensors.at(name)];
  if (buffer.address.base != kWhetDeviceArena) return;
  std::byte* const start = session.Locate(buffer.address) + first * ByteSize(elements.type());
  Gpu::ExitUnlessOk(
      gpu->Upload({elements.data(), static_cast<size_t>(elements.byte_size())}, start));
}

void LoadedModel::RunAgain() {
  const absl::Status status = session.RunAgain();
  if (gpu != nullptr) Gpu::ExitUnlessOk(status);
}

ModelLoader::ModelLoader(const Bench& bench, std::span<const ModelSteps> models, Flavour flavour)
    : bench_(bench), data_(models, flavour), bytes_left_(UsableMemoryBytes() / 3) {
  whet_status status{};
  libraries_.reset(kWhetLibraryFunctions.create(bench.target.threads, &status),
                   kWhetLibraryFunctions.destroy);
  WHET_CHECK(libraries_ != nullptr, status.message);
  shared_ = {bench.pool, bench.target.threads, libraries_.get()};
}

absl::StatusOr<LoadedModel> ModelLoader::Load(const ModelSteps& model, Progress::Slot& slot) {
  std::optional<Progress::Activity> building(std::in_place, slot, Progress::Phase::kBuilding,
                                             kBuildLimit);
  WHET_ASSIGN_OR_RETURN(Executable executable, Compile(model, *building));
  building->Renew(kBuildLimit);
  WHET_RETURN_IF_ERROR(Spend(executable.context_bytes()));
  WHET_ASSIGN_OR_RETURN(const std::byte* packed, ShareConstants(executable));
  WHET_ASSIGN_OR_RETURN(Gpu * gpu, ShareGpu(executable));
  WHET_ASSIGN_OR_RETURN(const Library library, Library::Load(executable, packed, &shared_));
  WHET_ASSIGN_OR_RETURN(Session session, Session::Start(library));
  building.reset();

  std::fill_n(session.Locate({kWhetArena, 0}), executable.context_bytes(), GuardedBuffer::kPoison);
  LoadedModel loaded = {&model, std::move(executable), std::move(session), gpu};
  WHET_RETURN_IF_ERROR(BindTensors(loaded));
  WHET_RETURN_IF_ERROR(RunFirstTime(loaded, slot));
  return loaded;
}

absl::StatusOr<Executable> ModelLoader::Compile(const ModelSteps& model,
                                                const Progress::Activity& building) {
  ModelSignature signature;
  for (const auto& [name, tensor] : model.tensors) {
    const Operand flat = {{name, tensor.type, {tensor.elements}}};
    if (tensor.role == Role::kInput) {
      signature.inputs.push_back(flat);
    } else if (tensor.role == Role::kConstant) {
      signature.weights.push_back(flat);
      signature.identity.places[name] = places_.try_emplace(name, places_.size()).first->second;
    } else if (tensor.role == Role::kOutput) {
      signature.outputs.push_back(flat);
      signature.output_tensors.push_back(name);
    }
  }
  const auto kernel_source = [&](int workload, const RowStrides& row_strides) -> SharedCode {
    building.Renew(kBuildLimit);
    const ModelStep& step = model.steps[model.first_steps[workload]];
    const KernelCache::Request request = {step.workload->text,  step.workload->program,
                                          step.workload->space, bench_.target,
                                          step.schedule,        row_strides};
    WHET_ASSIGN_OR_RETURN(const Callable callable, bench_.kernel_cache.Build(request));
    bench_.kernel_cache.Keep(request, callable);
    for (const auto& [tensor, prepack] : callable.kernel().arguments) {
      if (prepack) WHET_RETURN_IF_ERROR(bench_.kernel_cache.packers().Prepare(*prepack));
    }
    return callable.code();
  };
  return CompileExecutable(std::move(signature), {}, model.partition, model.plan, bench_.target,
                           {.kernel_source = kernel_source, .threads = bench_.BuildThreads()});
}

absl::StatusOr<std::byte*> ModelLoader::ShareConstants(Executable& executable) {
  const Packing& packing = executable.packing;
  int64_t bytes = 0;
  for (const Packing::Value& value : packing.values()) {
    if (value.offset && !constants_.contains(value.digest)) bytes += value.bytes();
  }
  WHET_RETURN_IF_ERROR(Spend(bytes));
  // With room to begin and to end at the edge of a huge page.
  const size_t mapped = bytes + 2 * kHugePageBytes;
  void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return absl::ResourceExhaustedError(kTooLarge);
  blocks_.emplace_back(start, [mapped](void* pages) { munmap(pages, mapped); });
  madvise(start, mapped, packing.WantsHugePages() ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  std::byte* const block =
      static_cast<std::byte*>(start) + -reinterpret_cast<uintptr_t>(start) % kHugePageBytes;

  std::byte* next = block;
  for (Routine::Buffer& buffer : executable.run.buffers) {
    if (!buffer.constant) continue;
    const Packing::Value& value = packing.values()[*buffer.constant];
    const auto [place, is_new] = constants_.try_emplace(value.digest, next);
    if (is_new) next += value.bytes();
    buffer.address.offset =
        reinterpret_cast<intptr_t>(place->second) - reinterpret_cast<intptr_t>(block);
  }
  return block;
}

absl::StatusOr<Gpu*> ModelLoader::ShareGpu(const Executable& executable) {
  if (executable.run.device_calls.empty()) return nullptr;
  if (bench_.target.gpu.empty()) return BadInput("a step runs on a GPU, and the target has none");
  WHET_ASSIGN_OR_RETURN(Gpu * gpu, Gpu::Open(bench_.target.gpu));
  if (device_ == nullptr) {
    WHET_ASSIGN_OR_RETURN(device_, gpu->NewDevice());
    shared_.device = device_.get();
  }
  return gpu;
}

absl::Status ModelLoader::BindTensors(LoadedModel& loaded) {
  std::vector<Array> inputs;
  std::vector<Array> outputs;
  for (const auto& [name, tensor] : loaded.source->tensors) {  // In the signature's order.
    const bool is_input = tensor.role == Role::kInput;
    if (!is_input && tensor.role != Role::kOutput) continue;
    Arrays& arrays = is_input ? inputs_ : loaded.outputs;
    if (!arrays.contains(name)) {
      WHET_RETURN_IF_ERROR(Spend(tensor.bytes()));
      arrays.emplace(name, Array(tensor.type, {tensor.elements}));
      std::fill_n(arrays.at(name).data(), tensor.bytes(), GuardedBuffer::kPoison);
    }
    (is_input ? inputs : outputs).push_back(arrays.at(name));
  }
  return loaded.session.Bind(inputs, outputs);
}

absl::Status ModelLoader::RunFirstTime(LoadedModel& loaded, Progress::Slot& slot) {
  const std::vector<ModelStep>& steps = loaded.source->steps;
  std::vector<int64_t> step_ns(steps.size());
  std::optional<Progress::Activity> activity;
  absl::Status filled;
  WHET_RETURN_IF_ERROR(loaded.session.Profile(step_ns));
  const absl::Status status = loaded.session.RunWithHook([&](size_t step) {
    activity.emplace(slot, Progress::Phase::kBuilding, kBuildLimit);
    filled = Annotate(FillGivens(loaded, step), Cat("step ", step));
    activity.emplace(slot, Progress::Phase::kRunning,
                     FirstRunLimit(CountOperations(steps[step].workload->sized, {})));
    return filled;
  });
  WHET_RETURN_IF_ERROR(loaded.session.Profile({}));
  loaded.first_run_us = static_cast<double>(std::reduce(step_ns.begin(), step_ns.end()) + 1) / 1e3;
  if (loaded.gpu != nullptr && loaded.gpu->ExitIfLost(status).ok()) {
    // So that the outputs that are checked come from the graphs that are timed.
    activity.emplace(slot, Progress::Phase::kRunning, RunLimit(loaded.first_run_us));
    for (int run = 0; run <= kWhetDirectRuns; ++run) loaded.RunAgain();
  }
  // The tensors are right by construction, so only their values can be invalid.
  return filled.ok() && absl::IsInvalidArgument(status) ? absl::DataLossError(status.message())
                                                        : status;
}

absl::Status ModelLoader::FillGivens(const LoadedModel& loaded, size_t step) {
  const Executable& executable = loaded.executable;
  const ModelStep& described = loaded.source->steps[step];
  data_.FixScales(described, InputSizeOf(described, loaded));
  for (const auto& [own_name, name] : described.tensors) {
    if (loaded.source->tensors.at(name).role != Role::kInput) continue;
    if (filled_.insert(inputs_.at(name).data()).second) data_.Fill(name, inputs_.at(name));
  }
  for (const int buffer : executable.run.calls[step].choices.front().buffers) {
    const std::optional<int>& constant = executable.run.buffers[buffer].constant;
    if (!constant) continue;
    const Packing::Value& value = executable.packing.values()[*constant];
    std::byte* const place = constants_.at(value.digest);
    // An empty constant has the address of the next one.
    if (value.bytes() == 0 || filled_.contains(place)) continue;
    WHET_RETURN_IF_ERROR(Pack(executable.packing, value, place));
    filled_.insert(place);
  }
  return absl::OkStatus();
}

// A round has no prepack graph, so a value is a weight or a program over weights.
absl::Status ModelLoader::Pack(const Packing& packing, const Packing::Value& value,
                               std::byte* place) const {
  Array result = ArrayAt(place, value.tensor.type, Evaluate(value.tensor.shape, {}));
  if (!value.program) {
    data_.Fill(value.tensor.name, result);
    return absl::OkStatus();
  }
  Arrays operands;
  for (size_t i = 0; i < value.operands.size(); ++i) {
    const auto& [name, type, shape] = value.program->operands[i].tensor;
    data_.Fill(packing.values()[value.operands[i]].tensor.name,
               operands.emplace(name, Array(type, Evaluate(shape, {}))).first->second);
  }
  OneOffRunner& packers = bench_.kernel_cache.packers();
  const Arrays outputs = {{value.tensor.name, result}};
  const int threads = bench_.target.threads;
  return packers.Run(*value.program, operands, outputs, bench_.pool, threads).status();
}

absl::Status ModelLoader::Spend(int64_t bytes) {
  if (bytes < 0 || bytes > bytes_left_) return absl::ResourceExhaustedError(kTooLarge);
  bytes_left_ -= bytes;
  return absl::OkStatus();
}

}  // namespace whet
