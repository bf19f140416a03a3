#include "compiler/artifact/routine.h"

#include <algorithm>
#include <utility>

#include "compiler/artifact/device/steps.h"
#include "compiler/artifact/memory_plan.h"
#include "proto/status.h"

namespace whet {
namespace {

std::vector<int> BuffersOf(const Routine::Call& call) {
  if (const auto* copy = std::get_if<Routine::Copy>(&call.control)) return {copy->to, copy->from};
  std::vector<int> buffers;
  if (const auto* set = std::get_if<Routine::Set>(&call.control); set != nullptr && set->from) {
    buffers.push_back(*set->from);
  }
  if (call.shared) buffers.push_back(*call.shared);
  for (const Routine::Choice& choice : call.choices) {
    buffers.insert(buffers.end(), choice.buffers.begin(), choice.buffers.end());
  }
  return buffers;
}

// One for each buffer. A part's uses count for its whole, and what is never used has no bytes.
std::vector<Lifetime> FindLifetimes(const Routine& routine) {
  std::vector<Lifetime> lifetimes(routine.buffers.size());
  const auto use = [&](int buffer, int step) {
    buffer = routine.buffers[buffer].whole.value_or(buffer);
    Lifetime& lifetime = lifetimes[buffer];
    if (lifetime.bytes == 0) lifetime = {routine.buffers[buffer].room.bytes, step};
    lifetime.last = step;
  };
  const int end = static_cast<int>(routine.calls.size());
  for (int step = 0; step < end; ++step) {
    for (const int buffer : BuffersOf(routine.calls[step])) use(buffer, step);
  }
  for (const int buffer : routine.results) use(buffer, end);

  // A loop ends in a jump back, so inner loops come first.
  for (int last = 0; last < end; ++last) {
    const auto* jump = std::get_if<Routine::Jump>(&routine.calls[last].control);
    if (jump == nullptr || jump->target > last) continue;
    for (Lifetime& lifetime : lifetimes) {
      const bool outside = lifetime.last < jump->target || lifetime.first > last;
      const bool inside = lifetime.first >= jump->target && lifetime.last <= last;
      if (outside || inside) continue;
      lifetime.first = std::min(lifetime.first, jump->target);
      lifetime.last = std::max(lifetime.last, last);
    }
  }
  return lifetimes;
}

// Makes the target of each copy that may move a part of its source, if the source dies there.
void MoveInsteadOfCopying(Routine& routine, std::vector<Lifetime>& lifetimes) {
  for (int step = 0; step < routine.calls.size(); ++step) {
    const auto* copy = std::get_if<Routine::Copy>(&routine.calls[step].control);
    if (copy == nullptr || !copy->may_move) continue;
    const Routine::Buffer& from = routine.buffers[copy->from];
    const int whole = from.whole.value_or(copy->from);
    if (from.address.base != kWhetArena || lifetimes[whole].last != step) continue;
    routine.buffers[copy->to] = {.address = from.address, .whole = whole};
    lifetimes[whole].last = std::exchange(lifetimes[copy->to], {}).last;
  }
}

}  // namespace

int Routine::Add(const Buffer& buffer) {
  buffers.push_back(buffer);
  return static_cast<int>(buffers.size()) - 1;
}

int Routine::AddPart(int whole, int64_t offset_bytes) {
  return Add({.address = {buffers[whole].address.base, offset_bytes}, .whole = whole});
}

void Routine::PlanArena() {
  std::vector<Lifetime> fixed = FindLifetimes(*this);
  MoveInsteadOfCopying(*this, fixed);
  std::vector<Lifetime> growing(buffers.size());
  std::vector<Lifetime> on_device(buffers.size());
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (buffers[i].on_device) std::swap(fixed[i], on_device[i]);
    if (buffers[i].room.grows) std::swap(fixed[i], growing[i]);
  }
  const MemoryPlan plan = PlanMemory(fixed);
  const SegmentPlan segments = PlanSegments(growing);
  for (size_t i = 0; i < buffers.size(); ++i) {
    Buffer& buffer = buffers[i];
    if (buffer.whole || buffer.address.base != kWhetArena) continue;
    buffer.address.offset = plan.offsets[i];
    if (growing[i].bytes > 0) {
      buffer.address.base = kWhetFirstTensor + tensor_count + segments.segments[i];
    }
  }
  for (Buffer& buffer : buffers) {
    if (!buffer.whole) continue;
    const WhetAddress& whole = buffers[*buffer.whole].address;
    buffer.address = {whole.base, whole.offset + buffer.address.offset};
  }
  arena_bytes = std::max(plan.bytes, kCacheLine);  // A context of 0 bytes is one that grows.
  segment_count = segments.count;
  if (!device_calls.empty()) PlanDeviceMemory(on_device, *this);
}

bool Routine::Grows() const {
  const auto has_scratch = [](const Choice& choice) { return choice.scratch_bytes.has_value(); };
  return segment_count > 0 || std::ranges::any_of(calls, [&](const Call& call) {
           return std::ranges::any_of(call.choices, has_scratch);
         });
}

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

absl::StatusOr<int64_t> MostBytes(const Extent& bytes, const SymbolRanges& ranges,
                                  const std::string& what) {
  constexpr int64_t kTebibyte = int64_t{1} << 40;
  const int64_t most = NumericBounds(bytes, ranges).highest;
  if (most <= kTebibyte) return std::max<int64_t>(most, 0);
  return BadInput(what, " would take over 1 TiB",
                  bytes.is_constant() ? "" : " at the largest sizes; narrow the ranges of --dim");
}

Extent ByteCount(const Tensor& tensor) {
  return ElementCount(tensor.shape) * ByteSize(tensor.type);
}

std::string RuntimeSymbol(const std::string& name, const std::string& symbol) {
  constexpr std::string_view kPlaceholder = "MODEL";
  if (symbol.starts_with(kPlaceholder)) return name + symbol.substr(kPlaceholder.size());
  const bool ours = symbol.starts_with("Whet") || symbol.starts_with("kWhet");
  return ours ? Cat(name, "_", symbol) : symbol;
}

std::string OpaqueSymbol(const std::string& name, const std::string& routine) {
  return RuntimeSymbol(name, Cat("WhetOpaque", routine));
}

}  // namespace whet
