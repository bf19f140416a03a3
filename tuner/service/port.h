// A listening TCP socket.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace whet {

class Port {
 public:
  // `address` is HOST:PORT, where port 0 picks a free one. Fails with Unavailable if it is taken.
  static absl::StatusOr<std::unique_ptr<Port>> Open(const std::string& address);
  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;
  ~Port();

  int socket() const { return socket_; }
  const std::string& address() const { return address_; }  // With the port that was picked.

 private:
  explicit Port(int socket) : socket_(socket) {}

  int socket_;
  std::string address_;
};

// Fails unless a server could listen at HOST:PORT or unix:PATH now. gRPC itself would replace a
// Unix socket that another daemon is using.
absl::Status CheckAddressIsFree(const std::string& address);

}  // namespace whet
