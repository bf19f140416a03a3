#include "compiler/artifact/device/steps.h"

#include <algorithm>
#include <map>
#include <vector>

#include "compiler/artifact/device/device_code.h"
#include "proto/status.h"

namespace whet {
namespace {

// The libraries have their fastest code for operands that are aligned so.
constexpr int64_t kDeviceAlignment = 256;

bool IsAt(const Routine::Buffer& buffer, DeviceCode::Place place) {
  if (place == DeviceCode::Place::kConstant) return buffer.constant.has_value();
  if (place == DeviceCode::Place::kHost) return !buffer.on_device;
  return buffer.on_device && !buffer.whole && buffer.address.base == kWhetArena;
}

bool FindsItsBuffers(const Routine& routine, const Routine::Choice& choice,
                     const KernelCode& code) {
  if (code.device == nullptr) {
    return std::ranges::none_of(choice.buffers, [&](int buffer) {
      return routine.buffers[routine.buffers[buffer].whole.value_or(buffer)].on_device;
    });
  }
  for (size_t i = 0; i < code.device->places.size(); ++i) {
    if (!IsAt(routine.buffers[choice.buffers[i + 1]], code.device->places[i])) return false;
  }
  return true;
}

}  // namespace

absl::Status CheckPlaces(const Routine& routine) {
  if (routine.device_calls.empty()) return absl::OkStatus();
  for (const Routine::Call& call : routine.calls) {
    for (const Routine::Choice& choice : call.choices) {
      if (!call.opaque.empty()) continue;
      if (FindsItsBuffers(routine, choice, *routine.kernels[choice.kernel].code)) continue;
      return BadInput("a tensor of ", call.label,
                      " is used on the host and on the GPU, with no copy");
    }
  }
  return absl::OkStatus();
}

void PlanDeviceMemory(std::span<const Lifetime> lifetimes, Routine& routine) {
  // PlanMemory aligns to cache lines, so it is given smaller buffers and its offsets are scaled.
  constexpr int64_t kScale = kDeviceAlignment / kCacheLine;
  std::vector<Lifetime> fixed(lifetimes.size());
  std::vector<Lifetime> growing(lifetimes.size());
  for (size_t i = 0; i < lifetimes.size(); ++i) {
    (routine.buffers[i].room.grows ? growing : fixed)[i] = lifetimes[i];
    fixed[i].bytes = (fixed[i].bytes + kScale - 1) / kScale;
  }
  const MemoryPlan plan = PlanMemory(fixed);
  const SegmentPlan segments = PlanSegments(growing);
  const int64_t first_segment = kWhetFirstTensor + routine.tensor_count + routine.segment_count;
  for (size_t i = 0; i < lifetimes.size(); ++i) {
    if (!routine.buffers[i].on_device) continue;
    routine.buffers[i].address = growing[i].bytes > 0
                                     ? WhetAddress{first_segment + segments.segments[i], 0}
                                     : WhetAddress{kWhetDeviceArena, plan.offsets[i] * kScale};
  }
  routine.device_arena_bytes = std::max(plan.bytes * kScale, kDeviceAlignment);
  routine.device_segment_count = segments.count;
  routine.segment_count += segments.count;
}

void WriteDeviceTables(const Routine& routine, const std::string& name, DataImage& image,
                       WhetTables& tables) {
  if (routine.device_calls.empty()) return;
  image.PointToSymbol(tables.device, RuntimeSymbol(name, "kWhetDeviceFunctions"));
  auto* device = image.New<WhetDeviceTables>();
  image.Point(tables.device_tables, device);
  auto* calls = image.New<WhetDeviceCall>(routine.device_calls.size());
  image.Point(device->calls, calls);
  // The runtime loads a module once for each address.
  std::map<std::string_view, char*> modules;
  for (const Routine::DeviceUse& use : routine.device_calls) {
    const KernelCode& code = *routine.kernels[use.kernel].code;
    const std::string& ptx = code.device->ptx;
    char*& text = modules[ptx];
    if (text == nullptr && !ptx.empty())
      ptx.copy(text = image.New<char>(ptx.size() + 1), ptx.size());
    DeviceBinding binding{.typical = use.typical, .first_size = use.first_size, .ptx = text};
    for (size_t i = 0; i < code.kernel.arguments.size(); ++i) {
      binding.offsets.push_back(routine.buffers[use.buffers[i + 1]].address.offset);
    }
    WriteDeviceCall(code, binding, image, calls[device->call_count++]);
  }
}

}  // namespace whet
