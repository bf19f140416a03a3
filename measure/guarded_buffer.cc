#include "measure/guarded_buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "proto/status.h"

namespace whet {
namespace {

// A stray access is usually off by some rows, not by some bytes. Guards cost only addresses.
constexpr size_t kGuardBytes = 4 << 20;

size_t RoundUpTo(size_t size, size_t multiple) {
  return (size + multiple - 1) / multiple * multiple;
}

}  // namespace

absl::StatusOr<GuardedBuffer> GuardedBuffer::Make(int64_t size, Edge edge, int alignment) {
  const size_t usable = RoundUpTo(size, getpagesize());
  const size_t mapped = usable + 2 * kGuardBytes;
  void* start = mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const auto no_memory = [&] {
    return absl::ResourceExhaustedError(Cat("cannot allocate ", size, " bytes"));
  };
  if (start == MAP_FAILED) return no_memory();

  GuardedBuffer buffer;
  buffer.mapping_.reset(static_cast<std::byte*>(start),
                        [mapped](std::byte* pages) { munmap(pages, mapped); });
  buffer.pages_ = {buffer.mapping_.get() + kGuardBytes, usable};
  if (usable > 0 &&
      mmap(buffer.pages_.data(), usable, PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_POPULATE, -1, 0) == MAP_FAILED) {
    return no_memory();
  }
  const size_t offset = edge == Edge::kStart ? 0 : usable - RoundUpTo(size, alignment);
  buffer.bytes_ = buffer.pages_.subspan(offset, size);
  buffer.Fill(kPoison);
  return buffer;
}

absl::StatusOr<GuardedBuffer> GuardedBuffer::ReadOnly(std::span<const std::byte> bytes, Edge edge,
                                                      int alignment) {
  WHET_ASSIGN_OR_RETURN(GuardedBuffer buffer, Make(std::ssize(bytes), edge, alignment));
  std::ranges::copy(bytes, buffer.bytes_.begin());
  mprotect(buffer.pages_.data(), buffer.pages_.size(), PROT_READ);
  return buffer;
}

void GuardedBuffer::Fill(std::byte value) const {
  std::fill(pages_.data(), bytes_.data(), kPoison);
  std::fill(bytes_.data(), bytes_.data() + bytes_.size(), value);
  std::fill(bytes_.data() + bytes_.size(), pages_.data() + pages_.size(), kPoison);
}

bool GuardedBuffer::SlackIsIntact() const {
  const auto is_poison = [](std::byte value) { return value == kPoison; };
  return std::all_of(pages_.data(), bytes_.data(), is_poison) &&
         std::all_of(bytes_.data() + bytes_.size(), pages_.data() + pages_.size(), is_poison);
}

}  // namespace whet
