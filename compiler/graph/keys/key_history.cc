#include "compiler/graph/keys/key_history.h"

#include <array>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "compiler/graph/describe.h"
#include "compiler/graph/keys/canonical.h"
#include "compiler/graph/keys/key_version_2.h"
#include "compiler/graph/partition.h"
#include "compiler/ir/text/text.h"

namespace whet {
namespace {

// Far above what a workload has. Reorder recurses through the stages.
constexpr size_t kMostStemmedStages = 64;
constexpr size_t kRememberedBytes = 16 << 20;

// Entry i hides what version i + 2 changed. A released entry changes only to follow the IR.
constexpr std::array kHideVersion = {HideVersion2};
static_assert(kHideVersion.size() == kKeyVersion - 1, "say how this version changes keys");

std::optional<KeyStem> ComputeStem(const std::string& key, int version) {
  absl::StatusOr<Program> parsed = ParseProgram(key);
  if (!parsed.ok() || parsed->outputs.empty() || parsed->stages.size() > kMostStemmedStages) {
    return std::nullopt;
  }
  Program workload = *std::move(parsed);
  for (int later = kKeyVersion; later > version; --later) {
    workload = Reorder(kHideVersion[later - 2](std::move(workload)));
  }
  KeyStem stem{ToString(workload), FamilyOf(workload)};
  stem.respelled = stem.text != key;
  return stem;
}

class StemCache {
 public:
  std::optional<KeyStem> Get(const std::string& key, int version) {
    std::pair entry(key, version);
    {
      const absl::MutexLock lock(&mutex_);
      if (const auto found = stems_.find(entry); found != stems_.end()) return found->second;
    }
    std::optional<KeyStem> stem = ComputeStem(key, version);
    const absl::MutexLock lock(&mutex_);
    bytes_ += sizeof(entry) + sizeof(stem) + 2 * key.size();
    if (bytes_ > kRememberedBytes) {
      stems_.clear();
      bytes_ = 0;
    } else {
      stems_.emplace(std::move(entry), stem);
    }
    return stem;
  }

 private:
  absl::Mutex mutex_;
  absl::flat_hash_map<std::pair<std::string, int>, std::optional<KeyStem>> stems_
      ABSL_GUARDED_BY(mutex_);
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace

std::optional<KeyStem> StemOfKey(const std::string& key, int version) {
  if (version < 1 || version >= kKeyVersion) return std::nullopt;
  static StemCache& cache = *new StemCache;
  return cache.Get(key, version);
}

}  // namespace whet
