#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"

namespace whet {

// Memory between two regions that fault when touched. Protection works on whole pages, so only one
// end of the bytes can meet its guard; the slack at the other end holds poison. Copies share
// memory.
//
// A large buffer asks for huge pages, as a compiled model does. In small ones its time would depend
// on which cache sets they happened to fall into, and that luck would last through every round.
class GuardedBuffer {
 public:
  enum class Edge : uint8_t { kStart, kEnd };

  // All ones is a NaN of every float type.
  static constexpr std::byte kPoison{0xff};

  // `size` bytes of poison, as close to the guard at `edge` as `alignment` allows.
  static absl::StatusOr<GuardedBuffer> Make(int64_t size, Edge edge, int alignment = 1);
  // A copy of `bytes` that faults when written.
  static absl::StatusOr<GuardedBuffer> ReadOnly(std::span<const std::byte> bytes, Edge edge,
                                                int alignment = 1);

  // What a buffer of `size` bytes takes, with its slack.
  static int64_t ResidentBytes(int64_t size);

  std::span<std::byte> bytes() const { return bytes_; }
  // Points at the bytes and keeps them alive.
  std::shared_ptr<std::byte> Share() const { return {mapping_, bytes_.data()}; }

  // Sets every byte to `value`, and the slack to poison.
  void Fill(std::byte value) const;
  bool SlackIsIntact() const;

 private:
  GuardedBuffer() = default;

  std::shared_ptr<std::byte> mapping_;
  std::span<std::byte> pages_;  // Between the guards.
  std::span<std::byte> bytes_;
};

}  // namespace whet
