#include "tuner/service/http_server.h"

#include <httplib.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "absl/time/clock.h"
#include "tuner/steady_clock.h"

namespace whet {
namespace {

constexpr int kHttpThreads = 32;
constexpr size_t kLongestHead = 16 << 10;
constexpr absl::Duration kReadTimeout = absl::Seconds(5);
constexpr absl::Duration kWriteTimeout = absl::Seconds(30);

// Gives up at its deadline, or as soon as `listener` is shut down.
class HttpConnection {
 public:
  // Takes over `socket`, which must not block.
  HttpConnection(int socket, SSL_CTX* tls, int listener)
      : socket_(socket), listener_(listener), bio_(BIO_new_socket(socket, BIO_CLOSE)) {
    if (tls != nullptr) bio_ = BIO_push(BIO_new_ssl(tls, /*client=*/0), bio_);
  }
  HttpConnection(const HttpConnection&) = delete;
  HttpConnection& operator=(const HttpConnection&) = delete;
  ~HttpConnection() {
    BIO_free_all(bio_);
    ERR_clear_error();
  }

  // The request line and the headers. Never reads much past them.
  std::optional<std::string> ReadHead() {
    deadline_ = SteadyNow() + kReadTimeout;
    std::string head;
    std::array<char, 4096> block;
    while (head.find("\r\n\r\n") == std::string::npos) {
      if (head.size() >= kLongestHead) {
        Write("HTTP/1.1 431 Request Header Fields Too Large\r\nContent-Length: 0\r\n\r\n");
        return std::nullopt;
      }
      const int count = BIO_read(bio_, block.data(), block.size());
      if (count <= 0 && !WaitToRetry()) return std::nullopt;
      head.append(block.data(), std::max(count, 0));
    }
    return head;
  }

  void Write(std::string_view bytes) {
    deadline_ = SteadyNow() + kWriteTimeout;
    while (!bytes.empty()) {
      const int count = BIO_write(bio_, bytes.data(), std::min<size_t>(bytes.size(), 1 << 20));
      if (count <= 0 && !WaitToRetry()) return;
      bytes.remove_prefix(std::max(count, 0));
    }
  }

 private:
  // Waits until the read or write that has just failed can be retried. Returns false if it cannot.
  bool WaitToRetry() const {
    const int64_t left_ms = absl::ToInt64Milliseconds(deadline_ - SteadyNow());
    if (!BIO_should_retry(bio_) || left_ms <= 0) return false;
    const int16_t wanted = BIO_should_write(bio_) ? POLLOUT : POLLIN;
    std::array<pollfd, 2> watched = {{{.fd = socket_, .events = wanted}, {.fd = listener_}}};
    poll(watched.data(), watched.size(), static_cast<int>(left_ms));
    return watched[1].revents == 0;
  }

  int socket_;
  int listener_;
  BIO* bio_;
  absl::Time deadline_;
};

class HttpExchange final : public httplib::Stream {
 public:
  explicit HttpExchange(std::string_view request) : request_(request) {}

  std::string TakeResponse() { return std::move(response_); }

  bool is_readable() const override { return true; }
  bool is_writable() const override { return true; }
  ssize_t read(char* bytes, size_t size) override {
    const size_t count = request_.copy(bytes, size);
    request_.remove_prefix(count);
    return static_cast<ssize_t>(count);
  }
  ssize_t write(const char* bytes, size_t size) override {
    response_.append(bytes, size);
    return static_cast<ssize_t>(size);
  }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  socket_t socket() const override { return INVALID_SOCKET; }

 private:
  std::string_view request_;
  std::string response_;
};

}  // namespace

class HttpServer::Protocol final : public httplib::Server {
 public:
  explicit Protocol(HttpServer::Handler handler) {
    set_pre_routing_handler([handler = std::move(handler)](const httplib::Request& request,
                                                           httplib::Response& response) {
      HttpReply reply = {405, "text/plain", "only GET and HEAD\n", {{"Allow", "GET, HEAD"}}};
      if (request.method == "GET" || request.method == "HEAD") {
        reply = handler({.path = request.path,
                         .query = {request.params.begin(), request.params.end()},
                         .host = request.get_header_value("Host"),
                         .authorization = request.get_header_value("Authorization")});
      }
      response.status = reply.status;
      response.headers.insert(reply.headers.begin(), reply.headers.end());
      response.set_content(reply.body, reply.content_type);
      return HandlerResponse::Handled;
    });
  }

  std::string Answer(std::string_view head) {
    HttpExchange exchange(head);
    bool closed = false;
    process_request(exchange, /*close_connection=*/true, closed, [](httplib::Request& request) {
      // Each lets a short request cost much: one range many times over, or Brotli's slowest level.
      request.ranges.clear();
      request.headers.erase("Accept-Encoding");
    });
    return exchange.TakeResponse();
  }
};

HttpServer::HttpServer(std::unique_ptr<Port> port, const TlsIdentity* tls, Handler handler)
    : port_(std::move(port)),
      tls_(tls == nullptr ? nullptr : tls->context),
      protocol_(std::make_unique<Protocol>(std::move(handler))) {
  // Browsers open connections ahead of need. Those stay in the kernel until they send something.
  const int seconds = 30;
  setsockopt(port_->socket(), IPPROTO_TCP, TCP_DEFER_ACCEPT, &seconds, sizeof seconds);
  for (int i = 0; i < kHttpThreads; ++i) {
    threads_.emplace_back([this](const std::stop_token& stop) { Accept(stop); });
  }
}

HttpServer::~HttpServer() {
  for (std::jthread& thread : threads_) thread.request_stop();
  shutdown(port_->socket(), SHUT_RDWR);
}

void HttpServer::Accept(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    const int socket = accept4(port_->socket(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (socket < 0) {
      absl::SleepFor(absl::Milliseconds(10));  // There may be no descriptor to spare.
      continue;
    }
    HttpConnection connection(socket, tls_.get(), port_->socket());
    if (const std::optional<std::string> head = connection.ReadHead()) {
      connection.Write(protocol_->Answer(*head));
    }
  }
}

}  // namespace whet
