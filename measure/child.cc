#include "measure/child.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <fstream>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "measure/harness/cores.h"
#include "measure/harness/gpu.h"
#include "measure/sandbox.h"
#include "measure/worker.h"
#include "proto/status.h"

namespace whet {
namespace {

// The descriptors that the child is given.
constexpr int kSocketDescriptor = 3;
constexpr int kProgressDescriptor = 4;

// A child that is stopped in the middle of a message holds the worker up no longer than this.
constexpr timeval kTransferLimit = {.tv_sec = 30};
constexpr uint32_t kMostMessageBytes = 512 << 20;

// A service manager sends these to every process, but a worker that drains still needs its child.
constexpr std::array kBlockedSignals = {SIGHUP, SIGINT, SIGTERM};

// Calls `move` until all bytes have gone one way or the other. False if the peer is gone.
template <typename Move>
bool MoveAll(char* data, size_t size, Move move) {
  while (size > 0) {
    const ssize_t moved = move(data, size);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) return false;
    data += moved;
    size -= moved;
  }
  return true;
}

// A message travels after its length.
bool SendMessage(int socket, const google::protobuf::MessageLite& message) {
  const uint32_t size = message.ByteSizeLong();
  std::string bytes(reinterpret_cast<const char*>(&size), sizeof(size));
  message.AppendToString(&bytes);
  return MoveAll(bytes.data(), bytes.size(),
                 [&](char* data, size_t left) { return send(socket, data, left, MSG_NOSIGNAL); });
}

bool ReceiveMessage(int socket, google::protobuf::MessageLite& message) {
  const auto receive = [&](char* data, size_t left) { return recv(socket, data, left, 0); };
  uint32_t size = 0;
  if (!MoveAll(reinterpret_cast<char*>(&size), sizeof(size), receive)) return false;
  if (size > kMostMessageBytes) return false;
  std::string bytes(size, '\0');
  return MoveAll(bytes.data(), size, receive) && message.ParseFromString(bytes);
}

Progress* MapProgress(int descriptor) {
  void* memory = mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  return memory == MAP_FAILED ? nullptr : static_cast<Progress*>(memory);
}

// Leaves out WHET_TOKEN and WHET_TOKEN_FILE. A token from a flag is only in the worker's memory,
// which the child does not inherit.
std::vector<char*> EnvironmentWithoutToken() {
  std::vector<char*> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with("WHET_TOKEN")) variables.push_back(*variable);
  }
  variables.push_back(nullptr);
  return variables;
}

// Gives the child `descriptors` as 1, 2, 3, ... Returns an errno.
int SpawnSelf(std::array<int, 4> descriptors, pid_t& pid) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int number = 1;
  for (int& descriptor : descriptors) {
    // Out of the way of the numbers that are being assigned.
    descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, kProgressDescriptor + 1);
    posix_spawn_file_actions_adddup2(&actions, descriptor, number++);
  }
  posix_spawn_file_actions_addclosefrom_np(&actions, number);

  // In a group of its own, so that Ctrl-C reaches only the worker and does not pass for a crash.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int signal : kBlockedSignals) sigaddset(&blocked, signal);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);

  std::string argument(kMeasuringChildArgument);
  const std::array<char*, 3> arguments = {program_invocation_name, argument.data(), nullptr};
  const int error = posix_spawn(&pid, "/proc/self/exe", &actions, &attributes, arguments.data(),
                                EnvironmentWithoutToken().data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  for (const int descriptor : descriptors) close(descriptor);
  return error;
}

// The end of a file, as one line of ASCII.
std::string OutputTail(int file) {
  constexpr off_t kMostBytes = 600;
  std::string text(kMostBytes, '\0');
  const off_t start = std::max<off_t>(lseek(file, 0, SEEK_END) - kMostBytes, 0);
  text.resize(std::max<ssize_t>(pread(file, text.data(), kMostBytes, start), 0));
  for (char& c : text) c = absl::ascii_isprint(c) ? c : ' ';
  absl::RemoveExtraAsciiWhitespace(&text);
  return text;
}

}  // namespace

int ServeAsChild(const Builder& builder) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_NAME, "whet-measure");
  Progress* progress = MapProgress(kProgressDescriptor);
  if (progress == nullptr) {
    std::fputs("whet: only a worker can start a measuring child\n", stderr);
    return 2;
  }
  // NVIDIA's driver needs a local socket to start, and starts threads. A lease will say if it
  // failed.
  const std::string gpu = progress->gpu.data();
  if (!gpu.empty()) Gpu::Open(gpu).IgnoreError();
  if (const absl::Status sandboxed = EnterSandbox(/*has_threads=*/!gpu.empty()); !sandboxed.ok()) {
    std::fputs(Cat(sandboxed.message(), "\n").c_str(), stderr);
    return 1;
  }
  LeaseRunner runner(builder, *progress);
  v1::Lease lease;
  while (ReceiveMessage(kSocketDescriptor, lease) &&
         SendMessage(kSocketDescriptor, runner.Measure(lease))) {
  }
  // At once: the worker is gone, and a library's threads may hold up an orderly exit.
  _exit(0);
}

absl::StatusOr<std::unique_ptr<Child>> Child::Start(const std::string& gpu) {
  const auto failure = [](int error) {
    return absl::ErrnoToStatus(error, "cannot start the measuring process");
  };
  std::unique_ptr<Child> child(new Child);
  std::array<int, 2> sockets;
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) != 0) {
    return failure(errno);
  }
  child->socket_ = sockets[0];
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO}) {
    setsockopt(child->socket_, SOL_SOCKET, option, &kTransferLimit, sizeof(kTransferLimit));
  }
  child->output_ = memfd_create("whet-output", MFD_CLOEXEC);
  const int shared = memfd_create("whet-progress", MFD_CLOEXEC);
  const absl::Cleanup close_childs_ends = [&] {
    close(sockets[1]);
    close(shared);
  };
  if (child->output_ < 0 || shared < 0 || ftruncate(shared, sizeof(Progress)) != 0) {
    return failure(errno);
  }
  Progress* memory = MapProgress(shared);
  if (memory == nullptr) return failure(errno);
  child->progress_ = new (memory) Progress;
  child->gpu_ = gpu;
  gpu.copy(memory->gpu.data(), memory->gpu.size() - 1);
  const int error = SpawnSelf({child->output_, child->output_, sockets[1], shared}, child->pid_);
  if (error != 0) return failure(error);
  return child;
}

Child::~Child() {
  if (pid_ > 0) End();
  if (progress_ != nullptr) munmap(progress_, sizeof(Progress));
  close(socket_);
  close(output_);
}

int64_t Child::ResidentBytes() const {
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream(Cat("/proc/", pid_, "/statm")) >> mapped_pages >> resident_pages;
  return resident_pages * getpagesize();
}

bool Child::IsStopped() const {
  siginfo_t info{};
  return waitid(P_PID, pid_, &info, WSTOPPED | WNOHANG | WNOWAIT) == 0 && info.si_pid == pid_ &&
         info.si_code == CLD_STOPPED;
}

void Child::Confine(const std::vector<int>& cores) const { ConfineProcess(pid_, cores); }

void Child::Send(const v1::Lease& lease) const { SendMessage(socket_, lease); }

bool Child::Await(absl::Duration timeout) const {
  pollfd readable = {.fd = socket_, .events = POLLIN};
  return poll(&readable, 1, static_cast<int>(absl::ToInt64Milliseconds(timeout))) > 0;
}

std::optional<v1::Results> Child::Receive() const {
  v1::Results results;
  if (!ReceiveMessage(socket_, results)) return std::nullopt;
  return results;
}

Child::Death Child::End() {
  // A process that is already on its way out keeps its own status.
  kill(pid_, SIGKILL);
  int status = 0;
  while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
  }
  pid_ = -1;
  const std::string output = OutputTail(output_);
  const bool signalled = WIFSIGNALED(status);
  return {Cat(signalled ? strsignal(WTERMSIG(status)) : Cat("exit status ", WEXITSTATUS(status)),
              output.empty() ? "" : ": ", output),
          signalled && WTERMSIG(status) == SIGKILL};
}

}  // namespace whet
