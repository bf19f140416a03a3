#include "database/ancestry.h"

#include <algorithm>

#include "proto/status.h"

namespace whet {

absl::StatusOr<std::vector<StoredWorkload>> Ancestry::WorkloadsFor(const std::string& key,
                                                                   int key_version) {
  std::vector<StoredWorkload> found;
  // There are two if an earlier Whet has tuned into the file after a later one.
  WHET_RETURN_IF_ERROR(
      sqlite_.Run("SELECT id, key_version FROM workloads WHERE key = ? AND key_version <= ? "
                  "ORDER BY key_version",
                  {key, key_version}, [&](const Sqlite::Row& row) {
                    found.push_back({row.Integer(0), static_cast<int>(row.Integer(1))});
                  }));
  if (stem_ == nullptr) return found;

  WHET_ASSIGN_OR_RETURN(const std::vector<int> versions, VersionsUpTo(key_version));
  for (const int version : versions) {
    const std::optional<KeyStem> stem = stem_(key, version);
    if (!stem || !stem->respelled) continue;
    WHET_ASSIGN_OR_RETURN(const ByStem* family, Family(stem->family, version));
    for (auto [entry, end] = family->equal_range(stem->text); entry != end; ++entry) {
      if (std::ranges::count(found, entry->second, &StoredWorkload::id) > 0) continue;
      found.push_back({entry->second, version, /*is_ancestor=*/true});
    }
  }
  return found;
}

absl::StatusOr<std::vector<int>> Ancestry::VersionsUpTo(int key_version) {
  auto [entry, is_new] = versions_.try_emplace(key_version);
  for (int64_t version = int64_t{key_version} + 1; is_new;) {
    WHET_ASSIGN_OR_RETURN(
        version, sqlite_.Integer("SELECT max(key_version) FROM lookup_index WHERE key_version < ?",
                                 {version}));
    if (version <= 0) break;
    entry->second.push_back(static_cast<int>(version));
  }
  return entry->second;
}

absl::StatusOr<const Ancestry::ByStem*> Ancestry::Family(const std::string& family,
                                                         int key_version) {
  auto [entry, is_new] = families_.try_emplace({family, key_version});
  ByStem& by_stem = entry->second;
  if (!is_new) return &by_stem;
  WHET_RETURN_IF_ERROR(sqlite_.Run(
      "SELECT id, key FROM workloads WHERE id IN "
      "  (SELECT workload FROM lookup_index WHERE key_version = ? AND family = ?) ORDER BY id",
      {key_version, family}, [&](const Sqlite::Row& row) {
        if (std::optional<KeyStem> stem = stem_(row.Text(1), key_version)) {
          by_stem.emplace(std::move(stem->text), row.Integer(0));
        }
      }));
  return &by_stem;
}

}  // namespace whet
