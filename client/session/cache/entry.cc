#include "client/session/cache/entry.h"

#include <algorithm>

namespace whet::session {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Checked, name, digest)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Build, store, stamp, records, library, workloads,
                                   tuned_workloads)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Entry, refusal, request, builds)

Entry Entry::Read(const Cache& cache, const std::string& key) {
  Entry all;
  cache.Search([&](const Folder& folder) {
    if (const std::optional<Json> note = cache.ReadNote(folder, key)) {
      auto entry = note->get<Entry>();
      entry.builds.insert(entry.builds.end(), all.builds.begin(), all.builds.end());
      all = std::move(entry);
    }
    return false;
  });
  return all;
}

void Entry::MergeInto(const Cache& cache, const Folder& folder, const std::string& key) const {
  constexpr size_t kMostStores = 8;
  const std::optional<Json> note = cache.ReadNote(folder, key);
  const std::vector<Build> earlier = note ? note->get<Entry>().builds : std::vector<Build>();
  Entry merged = *this;
  for (Build build : earlier) {
    if (merged.builds.size() == kMostStores) break;
    if (std::ranges::count(builds, build.store, &Build::store) > 0) continue;
    // The same records are compiled again only if their library was damaged or evicted.
    const auto same = std::ranges::find(builds, build.records, &Build::records);
    if (same != builds.end()) build.library = same->library;
    merged.builds.push_back(std::move(build));
  }
  cache.WriteNote(folder, key, merged);
  for (const Build& build : earlier) {
    if (std::ranges::count(merged.builds, build.library, &Build::library) > 0) continue;
    folder.Remove(build.library.name);
  }
}

}  // namespace whet::session
