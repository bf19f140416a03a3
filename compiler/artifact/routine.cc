#include "compiler/artifact/routine.h"

#include <algorithm>

#include "compiler/artifact/memory_plan.h"
#include "proto/status.h"

namespace whet {

int Routine::Add(const Buffer& buffer) {
  buffers.push_back(buffer);
  return static_cast<int>(buffers.size()) - 1;
}

int Routine::AddPart(int whole, int64_t offset_bytes) {
  return Add({.address = {buffers[whole].address.base, offset_bytes}, .whole = whole});
}

void Routine::PlanArena() {
  std::vector<Lifetime> lifetimes(buffers.size());
  for (int step = 0; step < calls.size(); ++step) {
    const auto use = [&](int buffer) {
      buffer = buffers[buffer].whole.value_or(buffer);
      Lifetime& lifetime = lifetimes[buffer];
      if (lifetime.bytes == 0) lifetime = {buffers[buffer].bytes, step};
      lifetime.last = step;
    };
    use(calls[step].shared);
    for (const Choice& choice : calls[step].choices) std::ranges::for_each(choice.buffers, use);
  }
  const MemoryPlan plan = PlanMemory(lifetimes);
  for (size_t i = 0; i < buffers.size(); ++i) {
    Buffer& buffer = buffers[i];
    if (buffer.whole) {
      buffer.address.offset += buffers[*buffer.whole].address.offset;
    } else if (buffer.address.base == kWhetArena) {
      buffer.address.offset = plan.offsets[i];
    }
  }
  arena_bytes = plan.bytes;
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

}  // namespace whet
