#include "measure/rounds/model_loader.h"

#include <sys/mman.h>

#include <algorithm>
#include <set>
#include <string>

#include "compiler/artifact/memory_plan.h"
#include "measure/harness/guarded_buffer.h"
#include "measure/harness/host_memory.h"
#include "measure/judge/test_data.h"
#include "proto/status.h"

namespace whet {
namespace {

// A compiled model has its arena and its weights in huge pages from these sizes on.
constexpr int64_t kHugePageSize = 2 << 20;
constexpr int64_t kLeastHugeArena = kHugePageSize / 4;
constexpr int64_t kLeastHugeWeights = 4 * kHugePageSize;

bool IsGivenOrPacked(const KernelArgument& argument, const ModelStep& step,
                     const ModelSteps& model) {
  return argument.prepack ||
         model.tensors.at(step.tensors.at(argument.tensor.name)).role == ModelTensor::Role::kGiven;
}

// Of the first float tensor that earlier steps have left for this one, or 0.
double InputSizeOf(const ModelStep& step, const LoadedModel& loaded) {
  for (const Operand& operand : step.workload->sized.operands) {
    const std::string& name = step.tensors.at(operand.tensor.name);
    const ModelTensor& tensor = loaded.source->tensors.at(name);
    const auto place = loaded.places.find(name);
    if (place == loaded.places.end() || !IsFloat(tensor.type)) continue;
    return TypicalSize(ArrayAt(place->second, tensor.type, {tensor.elements}));
  }
  return 0;
}

// The buffers of a model's arena, in the order in which a compiled model has them.
struct ArenaBuffers {
  ArenaBuffers(const ModelSteps& model, std::span<const Callable> code) {
    for (int s = 0; s < std::ssize(model.steps); ++s) {
      const ModelStep& step = model.steps[s];
      const Kernel& kernel = code[s].kernel();
      for (const KernelArgument& argument : kernel.arguments) {
        if (!argument.prepack) Use(model, step.tensors.at(argument.tensor.name), s);
      }
      shared.push_back(lifetimes.size());
      lifetimes.push_back({kernel.shared_bytes.Evaluate(step.workload->sizes), s, s});
      scratch_bytes =
          std::max(scratch_bytes, WholeLines(kernel.scratch_bytes.Evaluate(step.workload->sizes)));
    }
  }

  void Use(const ModelSteps& model, const std::string& name, int step) {
    const ModelTensor& tensor = model.tensors.at(name);
    if (tensor.part) return Use(model, tensor.part->whole(), step);
    if (tensor.role != ModelTensor::Role::kTemporary) return;
    const auto [position, is_new] = tensors.emplace(name, lifetimes.size());
    if (is_new) lifetimes.push_back({tensor.bytes(), step});
    lifetimes[position->second].last = step;
  }

  std::vector<Lifetime> lifetimes;
  // Positions among those: by the name of a temporary, and by step.
  std::map<std::string, size_t> tensors;
  std::vector<size_t> shared;
  int64_t scratch_bytes = 0;  // For each thread.
};

}  // namespace

ModelLoader::ModelLoader(const Bench& bench, std::span<const ModelSteps> models, Flavour flavour)
    : bench_(bench),
      data_(models, flavour),
      weights_(bench, data_),
      bytes_left_(UsableMemoryBytes() / 3) {}

absl::StatusOr<LoadedModel> ModelLoader::Load(const ModelSteps& model, Progress::Slot& slot) {
  WHET_ASSIGN_OR_RETURN(const Code code, Build(model, slot));
  LoadedModel loaded = {.source = &model};
  WHET_RETURN_IF_ERROR(LayOutActivations(code, loaded));
  WHET_RETURN_IF_ERROR(MakeRoomForWeights(code, loaded));
  for (size_t s = 0; s < model.steps.size(); ++s) {
    const ModelStep& step = model.steps[s];
    {
      const Progress::Activity packing(slot, Progress::Phase::kBuilding, kBuildLimit);
      data_.Settle(step, InputSizeOf(step, loaded));
      absl::StatusOr<BoundCall> call = Bind(step, code[s], loaded);
      WHET_RETURN_IF_ERROR(Annotate(call.status(), Cat("step ", s)));
      loaded.steps[s].call = *std::move(call);
    }
    const Progress::Activity running(slot, Progress::Phase::kRunning,
                                     FirstRunLimit(CountOperations(step.workload->sized, {})));
    const int64_t start_ns = WhetNanoseconds();
    if (const absl::Status status = loaded.RunStep(s); !status.ok()) {
      return absl::DataLossError(Annotate(status, Cat("step ", s)).message());
    }
    loaded.first_run_us += MicrosecondsSince(start_ns);
  }
  return loaded;
}

absl::StatusOr<ModelLoader::Code> ModelLoader::Build(const ModelSteps& model,
                                                     Progress::Slot& slot) const {
  std::vector<KernelCache::Order> orders;
  std::map<std::string, size_t> positions;  // Among the orders, by key.
  std::vector<size_t> order_of_step;
  for (const ModelStep& step : model.steps) {
    const SizedWorkload& workload = *step.workload;
    KernelCache::Order order = {workload.text, workload.program, workload.space,
                                bench_.target, step.schedule,    step.row_strides};
    const auto [position, is_new] = positions.emplace(order.Key(), orders.size());
    if (is_new) orders.push_back(std::move(order));
    order_of_step.push_back(position->second);
  }

  const Progress::Activity building(slot, Progress::Phase::kBuilding, kBuildLimit);
  std::vector<absl::StatusOr<Callable>> built(orders.size());
  bench_.BuildEach(orders.size(), [&](size_t i) {
    building.Renew(kBuildLimit);
    built[i] = bench_.kernel_cache.Build(orders[i]);
    if (!built[i].ok()) return;
    bench_.kernel_cache.Keep(orders[i], *built[i]);
    if (absl::Status status = BuildPackers(bench_, built[i]->kernel()); !status.ok()) {
      built[i] = std::move(status);
    }
  });
  Code code;
  for (const size_t i : order_of_step) {
    WHET_RETURN_IF_ERROR(Annotate(built[i].status(), Cat("step ", code.size())));
    code.push_back(*built[i]);
  }
  return code;
}

absl::Status ModelLoader::LayOutActivations(const Code& code, LoadedModel& loaded) {
  const ModelSteps& model = *loaded.source;
  const ArenaBuffers buffers(model, code);
  const MemoryPlan plan = PlanMemory(buffers.lifetimes);
  const int64_t bytes = plan.bytes + buffers.scratch_bytes * bench_.target.threads;
  WHET_ASSIGN_OR_RETURN(loaded.arena, Allocate(bytes, bytes >= kLeastHugeArena));
  std::byte* const arena = loaded.arena.get();
  std::fill_n(arena, bytes, GuardedBuffer::kPoison);
  loaded.team = {bench_.pool, reinterpret_cast<char*>(arena + plan.bytes), buffers.scratch_bytes};
  for (const size_t position : buffers.shared) {
    loaded.steps.push_back({.shared = reinterpret_cast<char*>(arena + plan.offsets[position])});
  }

  for (const auto& [name, position] : buffers.tensors) {
    loaded.places[name] = arena + plan.offsets[position];
  }
  for (const auto& [name, tensor] : model.tensors) {
    if (tensor.role != ModelTensor::Role::kOutput) continue;
    WHET_ASSIGN_OR_RETURN(const auto memory, Allocate(tensor.bytes(), /*huge_pages=*/false));
    std::fill_n(memory.get(), tensor.bytes(), GuardedBuffer::kPoison);
    loaded.outputs.emplace(name, Array(tensor.type, {tensor.elements}, memory));
    loaded.places[name] = memory.get();
  }
  for (const auto& [name, tensor] : model.tensors) {
    const auto whole = tensor.part ? loaded.places.find(tensor.part->whole()) : loaded.places.end();
    if (whole == loaded.places.end()) continue;
    loaded.places[name] = whole->second + tensor.part->offset() * ByteSize(tensor.type);
  }
  return absl::OkStatus();
}

absl::Status ModelLoader::MakeRoomForWeights(const Code& code, LoadedModel& loaded) {
  const ModelSteps& model = *loaded.source;
  std::set<std::string> keys;
  int64_t new_bytes = 0;
  for (size_t s = 0; s < model.steps.size(); ++s) {
    for (const KernelArgument& argument : code[s].kernel().arguments) {
      if (!IsGivenOrPacked(argument, model.steps[s], model)) continue;
      const auto [key, is_new] = keys.insert(ModelWeights::KeyOf(argument, model.steps[s]));
      if (!is_new) continue;
      const int64_t bytes = ModelWeights::BytesOf(argument, model.steps[s]);
      loaded.weight_bytes += bytes;
      if (!weights_.Has(*key)) new_bytes += bytes;
    }
  }
  WHET_ASSIGN_OR_RETURN(auto memory, Allocate(new_bytes, loaded.weight_bytes >= kLeastHugeWeights));
  weights_.Continue(std::move(memory));
  return absl::OkStatus();
}

absl::StatusOr<BoundCall> ModelLoader::Bind(const ModelStep& step, const Callable& code,
                                            const LoadedModel& loaded) {
  std::vector<void*> arguments;
  std::vector<void*> given;
  for (const KernelArgument& argument : code.kernel().arguments) {
    if (IsGivenOrPacked(argument, step, *loaded.source)) {
      WHET_ASSIGN_OR_RETURN(arguments.emplace_back(), weights_.Place(argument, step));
      given.push_back(arguments.back());
    } else {
      arguments.push_back(loaded.places.at(step.tensors.at(argument.tensor.name)));
    }
  }
  const Sizes& sizes = step.workload->sizes;
  const std::tuple key(&code.kernel(), sizes, given);
  if (const auto known = bound_.find(key); known != bound_.end()) {
    return known->second.second.WithArguments(arguments);
  }
  WHET_ASSIGN_OR_RETURN(BoundCall call, code.Bind(arguments, sizes, bench_.target.threads));
  bound_.emplace(key, std::pair(code, call));
  return call;
}

absl::StatusOr<std::shared_ptr<std::byte>> ModelLoader::Allocate(int64_t bytes, bool huge_pages) {
  // With room to begin and to end at the edge of a huge page.
  const size_t mapped = bytes + 2 * kHugePageSize;
  void* const mapping =
      bytes < 0 || bytes > bytes_left_
          ? MAP_FAILED
          : mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) {
    return absl::ResourceExhaustedError("the models are too large to measure on this machine");
  }
  bytes_left_ -= bytes;
  madvise(mapping, mapped, huge_pages ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  const size_t padding = -reinterpret_cast<uintptr_t>(mapping) % kHugePageSize;
  return std::shared_ptr<std::byte>(static_cast<std::byte*>(mapping) + padding,
                                    [mapping, mapped](std::byte*) { munmap(mapping, mapped); });
}

}  // namespace whet
