// The daemon's web page, without the HTTP server. It changes nothing.
//
// The page is static, and its script draws what the routes under /api say. Those are internal. It
// has no inline script or style and needs nothing from another origin.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "proto/whet.pb.h"

namespace whet {

struct Page {
  std::string content_type;
  std::string body;
};

// Answers a GET. NotFound for a path that is not the dashboard's, and InvalidArgument for a bad
// query. Safe to call from several threads, if `status` is.
absl::StatusOr<Page> DashboardPage(
    const std::string& database, const std::function<absl::StatusOr<v1::StatusResponse>()>& status,
    const std::string& path, const std::map<std::string, std::string>& query);

}  // namespace whet
