#include "measure/harness/device_trial.h"

#include <algorithm>
#include <cstring>

#include "compiler/artifact/device/device_code.h"
#include "compiler/artifact/routine.h"
#include "compiler/backends/installed_device.h"
#include "compiler/runtime/pool.h"
#include "compiler/schedule/device.h"
#include "measure/harness/guarded_buffer.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr int64_t kMarginBytes = 4096;
// Launching a graph and waiting for it takes some 10 us, which must be a small part of a sample.
constexpr double kDeviceSampleUs = 1000;
constexpr double kMostDeviceRuns = 100;

const char* BackendOf(const DeviceCode& device) {
  for (const DeviceCode::Launch& launch : device.launches) {
    if (launch.kind == kWhetCublasLaunch) return kCublasBackend;
    if (launch.kind == kWhetCudnnLaunch) return kCudnnBackend;
  }
  return kCudaBackend;
}

}  // namespace

absl::StatusOr<std::shared_ptr<DeviceTrial>> DeviceTrial::Make(const KernelCode& code,
                                                               const Sizes& sizes,
                                                               std::span<void* const> arguments) {
  std::shared_ptr<DeviceTrial> trial(new DeviceTrial);
  const std::string_view backend = BackendOf(*code.device);
  WHET_ASSIGN_OR_RETURN(trial->gpu_, Gpu::Open(kAnyGpu));
  WHET_ASSIGN_OR_RETURN(trial->library_version_, InstalledDeviceLibrary(backend));
  WHET_RETURN_IF_ERROR(trial->Prepare(code, sizes));
  if (backend == kCudaBackend) return trial;
  // A library's first call may take seconds, which would pass for a hang in a run.
  WHET_RETURN_IF_ERROR(trial->UploadAll(arguments));
  if (absl::Status ran = trial->Repeat(1); !ran.ok() && !absl::IsDataLoss(ran)) return ran;
  return trial;
}

absl::Status DeviceTrial::Prepare(const KernelCode& code, const Sizes& sizes) {
  const DeviceCode& device = *code.device;
  DataImage image;
  WhetDeviceCall& call = *image.New<WhetDeviceCall>();
  const DeviceBinding binding = {.typical = sizes,
                                 .offsets = std::vector<int64_t>(device.places.size())};
  WriteDeviceCall(code, binding, image, call);
  call.constant_count = 0;  // They are uploaded like the other arguments.
  image_ = image.Load({});
  tables_ = {reinterpret_cast<const WhetDeviceCall*>(image_.data()), 1};
  WHET_ASSIGN_OR_RETURN(context_, gpu_->NewContext(tables_));

  for (const Extent& size : device.sizes) sizes_.push_back(size.Evaluate(sizes));
  for (const KernelArgument& argument : code.kernel.arguments) {
    buffers_.push_back({ByteCount(argument.tensor).Evaluate(sizes)});
  }
  for (const Extent& bytes : device.temporaries) buffers_.push_back({bytes.Evaluate(sizes)});
  pointers_.assign(1 + buffers_.size(), nullptr);
  pointers_[0] = static_cast<void*>(kWhetDeviceFunctions.slots(context_.get()));
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (i < device.places.size() && device.places[i] == DeviceCode::Place::kHost) continue;
    WHET_ASSIGN_OR_RETURN(buffers_[i].memory, gpu_->Allocate(buffers_[i].bytes + 2 * kMarginBytes));
    pointers_[1 + i] = buffers_[i].memory.get() + kMarginBytes;
  }
  return absl::OkStatus();
}

absl::Status DeviceTrial::UploadAll(std::span<void* const> arguments) {
  uploaded_.assign(arguments.begin(), arguments.end());
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const auto& [bytes, memory] = buffers_[i];
    if (memory == nullptr) {
      pointers_[1 + i] = arguments[i];
    } else if (i < arguments.size()) {
      const std::vector<std::byte> margin(kMarginBytes, GuardedBuffer::kPoison);
      const std::span values(static_cast<const std::byte*>(arguments[i]), bytes);
      WHET_RETURN_IF_ERROR(gpu_->Upload(margin, memory.get()));
      WHET_RETURN_IF_ERROR(gpu_->Upload(values, memory.get() + kMarginBytes));
      WHET_RETURN_IF_ERROR(gpu_->Upload(margin, memory.get() + kMarginBytes + bytes));
    } else {
      const std::vector<std::byte> poison(bytes + 2 * kMarginBytes, GuardedBuffer::kPoison);
      WHET_RETURN_IF_ERROR(gpu_->Upload(poison, memory.get()));
    }
  }
  return absl::OkStatus();
}

absl::Status DeviceTrial::DownloadAll(std::span<void* const> arguments) {
  const auto is_poison = [](std::byte value) { return value == GuardedBuffer::kPoison; };
  int64_t most_bytes = 0;
  for (const Buffer& buffer : buffers_) most_bytes = std::max(most_bytes, buffer.bytes);
  const auto staging = std::make_unique_for_overwrite<std::byte[]>(most_bytes + 2 * kMarginBytes);
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const auto& [bytes, memory] = buffers_[i];
    if (memory == nullptr) continue;
    const std::span whole(staging.get(), bytes + 2 * kMarginBytes);
    WHET_RETURN_IF_ERROR(gpu_->Download(memory.get(), whole));
    if (!std::ranges::all_of(whole.first(kMarginBytes), is_poison) ||
        !std::ranges::all_of(whole.last(kMarginBytes), is_poison)) {
      return absl::DataLossError("wrote outside its buffers on the GPU");
    }
    const std::byte* values = whole.data() + kMarginBytes;
    if (i < arguments.size() && bytes > 0 && std::memcmp(arguments[i], values, bytes) != 0) {
      std::memcpy(arguments[i], values, bytes);
    }
  }
  return absl::OkStatus();
}

absl::Status DeviceTrial::Repeat(int runs) {
  WhetCall call = {.arguments = pointers_.data(), .sizes = sizes_.data()};
  for (int i = 0; i < runs; ++i) WhetDeviceKernel(&call);
  return gpu_->Finish(context_.get());
}

absl::Status DeviceTrial::Run(std::span<void* const> arguments, bool lookups_may_fail) {
  WHET_RETURN_IF_ERROR(UploadAll(arguments));
  uploaded_.clear();  // These buffers may be freed, and others come to lie at their addresses.
  const absl::Status ran = Repeat(1);
  return ran.ok() || (lookups_may_fail && absl::IsDataLoss(ran)) ? DownloadAll(arguments) : ran;
}

double DeviceTrial::MeanRunUs(int runs) {
  const int64_t start_ns = WhetNanoseconds();
  const absl::Status status = Repeat(runs);
  const int64_t ns = std::max<int64_t>(WhetNanoseconds() - start_ns, 1);
  if (!absl::IsDataLoss(status)) Gpu::ExitUnlessOk(status);
  return static_cast<double>(ns) / 1e3 / runs;
}

double DeviceTrial::SampleUs(std::span<void* const> arguments) {
  if (!std::ranges::equal(arguments, uploaded_)) Gpu::ExitUnlessOk(UploadAll(arguments));
  if (runs_in_sample_ == 0) {
    // The number then stays, since another would be another graph.
    const double runs = kDeviceSampleUs / std::min(MeanRunUs(1), MeanRunUs(1));
    runs_in_sample_ = static_cast<int>(std::clamp(runs, 1.0, kMostDeviceRuns));
    for (int i = 0; i <= kWhetDirectRuns; ++i) MeanRunUs(runs_in_sample_);
  }
  return MeanRunUs(runs_in_sample_);
}

}  // namespace whet
