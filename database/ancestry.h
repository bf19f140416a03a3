// Finds the stored workloads whose records apply to a key.
//
// A key is a program, so one text is one workload whichever version wrote it. Where a release has
// changed the text for some computation, the workload under the old text is an *ancestor* of the
// new key. It is never rewritten, since it may still be the key of another model: the maximum of a
// MaxPool has changed, and the same text from a .whet file has not.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "database/sqlite/sqlite.h"
#include "proto/key_stem.h"

namespace whet {

struct StoredWorkload {
  int64_t id = 0;
  int key_version = 0;
  bool is_ancestor = false;
};

// Use one for a single transaction only: it caches what it reads.
class Ancestry {
 public:
  // Without a stemmer, no key has ancestors.
  Ancestry(Sqlite& sqlite, Stemmer stem) : sqlite_(sqlite), stem_(stem) {}

  // The workloads of `key_version` and before, in order of precedence: the key's own, and then its
  // ancestors, latest version first. An ancestor is found only if it has a record.
  absl::StatusOr<std::vector<StoredWorkload>> WorkloadsFor(const std::string& key, int key_version);

  // The key versions that have records, latest first.
  absl::StatusOr<std::vector<int>> VersionsUpTo(int key_version);

 private:
  using ByStem = std::multimap<std::string, int64_t>;

  absl::StatusOr<const ByStem*> Family(const std::string& family, int key_version);

  Sqlite& sqlite_;
  const Stemmer stem_;
  std::map<int, std::vector<int>> versions_;
  std::map<std::pair<std::string, int>, ByStem> families_;
};

}  // namespace whet
