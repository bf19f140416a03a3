#include "tuner/service/port.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "proto/rpc.h"
#include "proto/status.h"

namespace whet {
namespace {

absl::Status CannotListen(const std::string& address, const char* cause) {
  return absl::UnavailableError(Cat("cannot listen on ", address, ": ", cause));
}

absl::Status CheckSocketPathIsFree(const std::string& address) {
  const std::filesystem::path path = address.substr(address.find(':') + 1);
  sockaddr_un name{.sun_family = AF_UNIX};
  if (path.native().size() >= sizeof name.sun_path) {
    return CannotListen(address, std::strerror(ENAMETOOLONG));
  }
  if (access((path.parent_path() / ".").c_str(), W_OK) != 0) {
    return CannotListen(address, std::strerror(errno));
  }
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) return absl::OkStatus();
  if (!std::filesystem::is_socket(path, ignored)) {
    return CannotListen(address, std::strerror(EEXIST));
  }
  path.native().copy(name.sun_path, sizeof name.sun_path);
  const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  const absl::Cleanup release = [probe] { close(probe); };
  // A socket that refuses was left by a daemon that died.
  if (connect(probe, reinterpret_cast<sockaddr*>(&name), sizeof name) != 0 &&
      errno == ECONNREFUSED) {
    return absl::OkStatus();
  }
  return CannotListen(address, std::strerror(EADDRINUSE));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Port>> Port::Open(const std::string& address) {
  WHET_RETURN_IF_ERROR(CheckAddress(address));
  if (IsSocketPath(address)) return BadInput("'", address, "' will not do: write HOST:PORT");
  const std::string host = HostToBind(address);
  const std::string bare = host.starts_with('[') ? host.substr(1, host.size() - 2) : host;
  const addrinfo wanted{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(bare.c_str(), address.substr(address.rfind(':') + 1).c_str(),
                                    &wanted, &found)) {
    return CannotListen(address, gai_strerror(error));
  }
  const absl::Cleanup release = [found] { freeaddrinfo(found); };
  const int socket = ::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (socket < 0) return CannotListen(address, std::strerror(errno));
  std::unique_ptr<Port> port(new Port(socket));
  const int on = 1;
  setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  sockaddr_in6 bound{};  // The port is at the same place in both families.
  socklen_t size = sizeof bound;
  if (bind(socket, found->ai_addr, found->ai_addrlen) != 0 || listen(socket, SOMAXCONN) != 0 ||
      getsockname(socket, reinterpret_cast<sockaddr*>(&bound), &size) != 0) {
    return CannotListen(address, std::strerror(errno));
  }
  port->address_ = Cat(host, ":", ntohs(bound.sin6_port));
  return port;
}

Port::~Port() { close(socket_); }

absl::Status CheckAddressIsFree(const std::string& address) {
  return IsSocketPath(address) ? CheckSocketPathIsFree(address) : Port::Open(address).status();
}

}  // namespace whet
