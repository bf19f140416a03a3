#include "tuner/service/site.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "proto/rpc.h"
#include "proto/status.h"
#include "tuner/dashboard/dashboard.h"

namespace whet {
namespace {

constexpr char kContentPolicy[] =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

HttpReply PlainReply(int status, absl::string_view line) {
  return {status, "text/plain; charset=utf-8", Cat(line, "\n")};
}

// This stops DNS rebinding: a page from elsewhere can have its own name resolve to 127.0.0.1, and
// then read this port from the user's browser. Its requests still carry that name as their host.
bool NamesLoopback(const std::string& host) {
  const bool has_port = host.find(':') != std::string::npos && !host.ends_with(']');
  const std::string address = absl::AsciiStrToLower(has_port ? host : Cat(host, ":0"));
  return !IsSocketPath(address) && IsLoopback(address);
}

HttpReply HttpRefusal(const absl::Status& verdict) {
  if (absl::IsPermissionDenied(verdict)) return PlainReply(403, verdict.message());
  if (!absl::IsUnauthenticated(verdict)) return PlainReply(503, verdict.message());
  HttpReply reply = PlainReply(
      401, "give a token with the role read: as the password, or in Authorization: Bearer");
  reply.headers["WWW-Authenticate"] = R"(Basic realm="Whet: the password is your token")";
  return reply;
}

HttpReply RouteHttp(const Site& site, const HttpRequest& request) {
  if (request.path == "/healthz") {
    return site.serving() ? PlainReply(200, "SERVING") : PlainReply(503, "NOT_SERVING");
  }
  if (site.tokens != nullptr) {
    const absl::Status verdict =
        site.tokens->Authorize(TokenInHeader(request.authorization), Role::kRead).status();
    if (!verdict.ok()) return HttpRefusal(verdict);
  } else if (site.on_loopback && !NamesLoopback(request.host)) {
    return PlainReply(403, "without --tokens, this port answers only to localhost and 127.0.0.1");
  }
  if (request.path == "/metrics") {
    const absl::StatusOr<v1::StatusResponse> status = site.status();
    if (!status.ok()) return PlainReply(503, status.status().message());
    return {200, "text/plain; version=0.0.4; charset=utf-8", site.metrics->Text(*status)};
  }
  absl::StatusOr<Page> page =
      DashboardPage(site.database, site.status, request.path, request.query);
  if (page.ok()) return {200, std::move(page->content_type), std::move(page->body)};
  const absl::Status& fault = page.status();
  return PlainReply(absl::IsNotFound(fault)          ? 404
                    : absl::IsInvalidArgument(fault) ? 400
                                                     : 500,
                    fault.message());
}

}  // namespace

HttpReply AnswerHttp(const Site& site, const HttpRequest& request) {
  HttpReply reply = RouteHttp(site, request);
  reply.headers.insert({{"Content-Security-Policy", kContentPolicy},
                        {"X-Content-Type-Options", "nosniff"},
                        {"Cross-Origin-Resource-Policy", "same-origin"},
                        {"Referrer-Policy", "no-referrer"},
                        {"Cache-Control", "no-store"}});
  return reply;
}

}  // namespace whet
