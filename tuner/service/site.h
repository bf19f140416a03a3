// The daemon's HTTP port: /healthz, /metrics and the dashboard, and who may see them.
#pragma once

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "proto/whet.pb.h"
#include "tuner/service/access/tokens.h"
#include "tuner/service/http_server.h"
#include "tuner/service/metrics.h"

namespace whet {

struct Site {
  std::string database;
  TokenFile* tokens = nullptr;  // If null, nobody needs one.
  bool on_loopback = true;
  const Metrics* metrics = nullptr;
  std::function<bool()> serving;
  std::function<absl::StatusOr<v1::StatusResponse>()> status;
};

HttpReply AnswerHttp(const Site& site, const HttpRequest& request);

}  // namespace whet
