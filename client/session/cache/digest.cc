#include "client/session/cache/digest.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <system_error>
#include <thread>
#include <vector>

#include "compiler/runtime/cpu.h"

namespace whet::session {
namespace {

// Content is hashed in blocks, and its digest is that of their hashes.
constexpr int64_t kBlockBytes = 1 << 20;
// A file is read in pieces that stay in the core's own cache.
constexpr int64_t kPieceBytes = 1 << 17;
constexpr int64_t kBlocksPerThread = 4;
constexpr int64_t kMostHashingThreads = 8;

class Stream {
 public:
  explicit Stream(const std::string& secret) {
    XXH3_128bits_reset_withSecret(&state_, secret.data(), secret.size());
  }

  void Add(Bytes bytes) { XXH3_128bits_update(&state_, bytes.data(), bytes.size()); }
  void AddSize(uint64_t size) { XXH3_128bits_update(&state_, &size, sizeof size); }
  XXH128_hash_t Hash() const { return XXH3_128bits_digest(&state_); }

  std::string Digest() const {
    const XXH128_hash_t hash = Hash();
    return Hexadecimal({reinterpret_cast<const char*>(&hash), sizeof hash});
  }

 private:
  XXH3_state_t state_ = {};
};

// Adds the bytes from `begin` to `end` to the stream. `buffer` belongs to the calling thread.
using Feed = std::function<bool(int64_t begin, int64_t end, Stream&, std::span<std::byte> buffer)>;

std::optional<std::string> HashBlocks(const std::string& secret, int64_t bytes, const Feed& feed) {
  const int64_t blocks = (bytes + kBlockBytes - 1) / kBlockBytes;
  int64_t threads = std::clamp<int64_t>(blocks / kBlocksPerThread, 1, kMostHashingThreads);
  if (threads > 1) threads = std::min<int64_t>(threads, WhetUsableCpus());

  const int64_t buffer_bytes = std::min(bytes, kPieceBytes);
  const auto buffers = std::make_unique_for_overwrite<std::byte[]>(threads * buffer_bytes);
  std::vector<XXH128_hash_t> hashes(blocks);
  std::atomic<int64_t> next = 0;
  std::atomic<bool> failed = false;
  const auto work = [&](int64_t thread) {
    const std::span buffer(buffers.get() + thread * buffer_bytes, buffer_bytes);
    for (int64_t block = next++; block < blocks && !failed; block = next++) {
      Stream stream(secret);
      const int64_t begin = block * kBlockBytes;
      if (!feed(begin, std::min(bytes, begin + kBlockBytes), stream, buffer)) failed = true;
      hashes[block] = stream.Hash();
    }
  };
  std::vector<std::jthread> helpers;
  try {
    for (int64_t thread = 1; thread < threads; ++thread) helpers.emplace_back(work, thread);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads do the work.
  }
  work(0);
  helpers.clear();
  if (failed) return std::nullopt;

  Stream whole(secret);
  whole.AddSize(bytes);
  whole.Add(std::as_bytes(std::span(hashes)));
  return whole.Digest();
}

}  // namespace

std::string Hasher::OfFields(std::initializer_list<std::string_view> fields) const {
  Stream stream(secret_);
  for (const std::string_view field : fields) {
    stream.AddSize(field.size());
    stream.Add(BytesOf(field));
  }
  return stream.Digest();
}

std::string Hasher::OfContent(std::span<const Bytes> parts) const {
  std::vector<int64_t> starts = {0};
  for (const Bytes part : parts) starts.push_back(starts.back() + std::ssize(part));
  const auto feed = [&](int64_t begin, int64_t end, Stream& stream, std::span<std::byte>) {
    for (auto i = std::ranges::upper_bound(starts, begin) - starts.begin() - 1; begin < end; ++i) {
      const int64_t count = std::min(end, starts[i + 1]) - begin;
      stream.Add(parts[i].subspan(begin - starts[i], count));
      begin += count;
    }
    return true;
  };
  return HashBlocks(secret_, starts.back(), feed).value();
}

std::optional<std::string> Hasher::OfFile(const Descriptor& file) const {
  if (!file) return std::nullopt;
  const auto feed = [&](int64_t begin, int64_t end, Stream& stream, std::span<std::byte> buffer) {
    for (; begin < end; begin += std::ssize(buffer)) {
      const std::span piece = buffer.first(std::min(end - begin, std::ssize(buffer)));
      if (!ReadAt(file, begin, piece)) return false;
      stream.Add(piece);
    }
    return true;
  };
  return HashBlocks(secret_, SizeOf(file), feed);
}

}  // namespace whet::session
