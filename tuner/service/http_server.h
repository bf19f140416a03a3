// An HTTP server for GET and HEAD, which bounds the time and memory that any caller can use.
//
// cpp-httplib parses and formats, but does not get the socket: it would read headers of any length
// for any time, and queue any number of connections.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "tuner/service/access/tls.h"
#include "tuner/service/port.h"

namespace whet {

struct HttpRequest {
  std::string path;
  std::map<std::string, std::string> query;
  std::string host;
  std::string authorization;
};

struct HttpReply {
  int status = 200;
  std::string content_type;
  std::string body;
  std::map<std::string, std::string> headers;
};

// Serves on a fixed number of threads, one request to a connection, until it is destroyed.
class HttpServer {
 public:
  using Handler = std::function<HttpReply(const HttpRequest&)>;

  // Serves plain HTTP if `tls` is null.
  HttpServer(std::unique_ptr<Port> port, const TlsIdentity* tls, Handler handler);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  const std::string& address() const { return port_->address(); }

 private:
  class Protocol;

  void Accept(const std::stop_token& stop);

  std::unique_ptr<Port> port_;
  std::shared_ptr<SSL_CTX> tls_;
  std::unique_ptr<Protocol> protocol_;
  std::vector<std::jthread> threads_;
};

}  // namespace whet
