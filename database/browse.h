// Pages through a database's records for people, in bounded steps. Each call opens a read-only
// connection of its own, so they may come from any thread, beside the writer.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/whet.pb.h"

namespace whet {

struct BrowseQuery {
  // Each word must occur, in any case, in a record's label, family, key, sizes, target, backend,
  // implementation or weight layout.
  std::string words;
  // BrowsePage::next of the page before. 0 starts at the newest point.
  int64_t before = 0;
  int page_size = 25;
  // The call returns, with a short page, once it has looked at about this many points.
  int most_examined = 50'000;
};

// One workload at one size on one target.
struct BrowsedPoint {
  int64_t id = 0;
  std::string label;
  v1::Record best;  // The fastest match, without schedule, machine, date or library version.
};

struct BrowsePage {
  std::vector<BrowsedPoint> points;  // Newest first.
  // The next page's `before`, or 0 at the end. It goes down from `newest` as a search proceeds.
  int64_t next = 0;
  int64_t newest = 0;
};

absl::StatusOr<BrowsePage> BrowsePoints(const std::string& database, const BrowseQuery& query);

// The point's fastest `limit` records, fastest first. NotFound if it has none.
absl::StatusOr<std::vector<v1::Record>> RecordsOfPoint(const std::string& database, int64_t point,
                                                       int limit);

}  // namespace whet
