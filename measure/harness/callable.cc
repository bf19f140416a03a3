#include "measure/harness/callable.h"

#include "compiler/runtime/libraries/calls.h"
#include "measure/harness/device_trial.h"
#include "proto/status.h"

namespace whet {

// What a compiled model keeps for its library calls, for a single one.
class PreparedLibraryCall {
 public:
  explicit PreparedLibraryCall(const WhetOperation& operation) : call_{operation} {}
  PreparedLibraryCall(const PreparedLibraryCall&) = delete;
  PreparedLibraryCall& operator=(const PreparedLibraryCall&) = delete;
  ~PreparedLibraryCall() {
    kWhetLibraryFunctions.destroy_context(context_);
    kWhetLibraryFunctions.destroy(libraries_);
  }

  absl::Status Start(const std::vector<void*>& arguments, int threads) {
    const int64_t weights = call_.operation.views[kWhetWeights].argument;
    const auto* constants = static_cast<char*>(weights > 0 ? arguments[weights - 1] : nullptr);
    whet_status status{};
    libraries_ = kWhetLibraryFunctions.create(threads, &status);
    if (libraries_ == nullptr) return absl::FailedPreconditionError(status.message);
    const WhetTables tables = {.library_calls = &call_, .library_call_count = 1};
    context_ = kWhetLibraryFunctions.create_context(libraries_, &tables, constants, false, &status);
    return context_ != nullptr ? absl::OkStatus() : absl::FailedPreconditionError(status.message);
  }

  void* slot() const { return static_cast<void*>(kWhetLibraryFunctions.slots(context_)); }
  std::string version() const {
    return WhetLibraryVersion(libraries_, static_cast<int>(call_.operation.backend));
  }

  std::vector<std::span<const std::byte>> Weights() const {
    std::vector<std::span<const std::byte>> spans;
    const auto add = [](void* state, const void* data, size_t bytes) {
      static_cast<decltype(spans)*>(state)->emplace_back(static_cast<const std::byte*>(data),
                                                         bytes);
    };
    WhetVisitLibraryWeights(libraries_, add, &spans);
    return spans;
  }

  absl::Status Failure() const {
    whet_status status{};
    kWhetLibraryFunctions.failed(context_, &status);
    return absl::InternalError(status.message);
  }

 private:
  WhetLibraryCall call_;
  WhetLibraries* libraries_ = nullptr;
  WhetLibraryContext* context_ = nullptr;
};

absl::StatusOr<BuiltKernel> BuildSchedule(const Program& workload, const Space& space,
                                          const Target& target, std::string_view schedule,
                                          const RowStrides& row_strides) {
  WHET_ASSIGN_OR_RETURN(const Schedule parsed, ParseSchedule(schedule));
  if (parsed.IsGenerated()) WHET_RETURN_IF_ERROR(space.Check(parsed));
  WHET_ASSIGN_OR_RETURN(KernelCode code,
                        CompileSchedule(workload, parsed, target, "candidate", row_strides));
  return BuiltKernel{std::move(code), parsed.IsGenerated() ? space.ErrorGrowth(parsed) : 1};
}

absl::Status BoundCall::Run(WhetTeam* team, char* shared) const {
  if (device_ != nullptr) return device_->Run(arguments_, lookups_may_fail_);
  WhetCall call = {arguments_.data(), sizes_.data(), shared, WhetParallelFor, team, 0};
  (library_ != nullptr ? WhetLibraryKernel : code_->loaded.function())(&call);
  if (call.out_of_range == 0 || lookups_may_fail_) return absl::OkStatus();
  return library_ != nullptr ? library_->Failure() : absl::DataLossError("a valid lookup failed");
}

std::optional<double> BoundCall::SampleOnDeviceUs() const {
  if (device_ == nullptr) return std::nullopt;
  return device_->SampleUs(arguments_);
}

BoundCall BoundCall::WithArguments(const std::vector<void*>& arguments) const {
  BoundCall other = *this;
  other.arguments_ = arguments;
  if (library_ != nullptr) other.arguments_.insert(other.arguments_.begin(), library_->slot());
  return other;
}

std::string BoundCall::library_version() const {
  if (device_ != nullptr) return device_->library_version();
  return library_ != nullptr ? library_->version() : "";
}

std::vector<std::span<const std::byte>> BoundCall::library_constants() const {
  return library_ != nullptr ? library_->Weights() : std::vector<std::span<const std::byte>>();
}

absl::StatusOr<Callable> Callable::Load(BuiltKernel built) {
  if (built.code.IsGenerated()) {
    WHET_ASSIGN_OR_RETURN(built.code.loaded, LoadedKernel::Load(built.code.kernel));
  }
  Callable callable;
  callable.code_ = std::make_shared<KernelCode>(std::move(built.code));
  callable.error_growth_ = built.error_growth;
  return callable;
}

absl::StatusOr<BoundCall> Callable::Bind(const std::vector<void*>& arguments, const Sizes& sizes,
                                         int threads) const {
  BoundCall bound;
  bound.code_ = code_;
  for (const auto& [name, size] : sizes) bound.sizes_.push_back(size);
  if (code_->library) {
    bound.library_ = std::make_shared<PreparedLibraryCall>(code_->library->At(sizes));
    WHET_RETURN_IF_ERROR(bound.library_->Start(arguments, threads));
  } else if (code_->device != nullptr) {
    WHET_ASSIGN_OR_RETURN(bound.device_, DeviceTrial::Make(*code_, sizes, arguments));
  }
  return bound.WithArguments(arguments);
}

}  // namespace whet
