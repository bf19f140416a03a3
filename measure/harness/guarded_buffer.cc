#include "measure/harness/guarded_buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "proto/status.h"

namespace whet {
namespace {

// A stray access is usually off by some rows, not by some bytes. Guards cost only addresses.
constexpr size_t kGuardBytes = 4 << 20;
constexpr size_t kHugePage = 2 << 20;
constexpr int64_t kLeastForHugePages = 256 << 10;

size_t PageBytesFor(int64_t size) { return size >= kLeastForHugePages ? kHugePage : getpagesize(); }

bool IsPoison(const std::byte* begin, const std::byte* end) {
  return begin == end ||
         (*begin == GuardedBuffer::kPoison && std::memcmp(begin, begin + 1, end - begin - 1) == 0);
}

size_t RoundUpTo(size_t size, size_t multiple) {
  return (size + multiple - 1) / multiple * multiple;
}

}  // namespace

int64_t GuardedBuffer::ResidentBytes(int64_t size) {
  return static_cast<int64_t>(RoundUpTo(size, PageBytesFor(size)));
}

absl::StatusOr<GuardedBuffer> GuardedBuffer::Make(int64_t size, Edge edge, int alignment) {
  const size_t page = PageBytesFor(size);
  const size_t usable = RoundUpTo(size, page);
  const size_t mapped = usable + 2 * kGuardBytes + page;
  void* start = mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const auto no_memory = [&] {
    return absl::ResourceExhaustedError(Cat("cannot allocate ", size, " bytes"));
  };
  if (start == MAP_FAILED) return no_memory();

  GuardedBuffer buffer;
  buffer.mapping_.reset(static_cast<std::byte*>(start),
                        [mapped](std::byte* pages) { munmap(pages, mapped); });
  const size_t padding = -reinterpret_cast<uintptr_t>(start) % page;
  buffer.pages_ = {buffer.mapping_.get() + kGuardBytes + padding, usable};
  if (mprotect(buffer.pages_.data(), usable, PROT_READ | PROT_WRITE) != 0) return no_memory();
  if (page == kHugePage) madvise(buffer.pages_.data(), usable, MADV_HUGEPAGE);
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
  return IsPoison(pages_.data(), bytes_.data()) &&
         IsPoison(bytes_.data() + bytes_.size(), pages_.data() + pages_.size());
}

}  // namespace whet
