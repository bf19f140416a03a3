#include "client/session/child.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <optional>

#include "client/session/cache/cache.h"
#include "client/session/protocol.h"

namespace whet::session {
namespace {

constexpr int kPollMs = 50;
constexpr size_t kLongestErrors = 1 << 16;

// What the child writes to one of its descriptors.
struct Pipe {
  Pipe() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) == 0) {
      reader = Descriptor(ends[0]);
      writer = Descriptor(ends[1]);
    }
    if (!reader || !writer || fcntl(reader.get(), F_SETFL, O_NONBLOCK) != 0) {
      throw Error(Error::Kind::kFailed, "cannot make a pipe: " + ErrorText());
    }
  }

  // Reads what is there, and closes the pipe at its end.
  void Drain() {
    std::array<char, 1 << 14> buffer;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    while (reader) {
      const ssize_t count = read(reader.get(), buffer.data(), buffer.size());
      if (count < 0) return;
      if (count == 0) reader = {};
      text.append(buffer.data(), count);
    }
  }

  Descriptor reader;
  Descriptor writer;
  std::string text;
};

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

// It leads a process group, so that Ctrl-C in a terminal is for the host to interpret.
class Process {
 public:
  // `descriptors` become the child's 0 to 3.
  Process(const ChildCommand& command, const std::array<int, Descriptor::kLowest>& descriptors) {
    std::vector<std::string> arguments = command.arguments;
    arguments.insert(arguments.begin(), command.program);
    for (const std::string& argument : arguments) {
      if (argument.find('\0') == std::string::npos) continue;
      throw Error(Error::Kind::kBadInput, "an option has a zero byte after '" +
                                              argument.substr(0, argument.find('\0')) + "'");
    }
    std::vector<std::string> environment = {std::string(kHostedVariable) + "=1"};
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
      environment.emplace_back(*entry);
    }
    const std::vector<char*> argv = Pointers(arguments);
    const std::vector<char*> envp = Pointers(environment);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int number = 0; number < Descriptor::kLowest; ++number) {
      posix_spawn_file_actions_adddup2(&actions, descriptors[number], number);
    }
    posix_spawn_file_actions_addclosefrom_np(&actions, Descriptor::kLowest);
    sigset_t signals;
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(
        &attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);
    const int error = posix_spawn(&id_, argv[0], &actions, &attributes, argv.data(), envp.data());
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) {
      throw Error(Error::Kind::kFailed, "cannot start " + arguments[0] + ": " + ErrorText(error));
    }
  }
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  ~Process() {
    if (HasEnded(WNOHANG)) return;
    kill(-id_, SIGKILL);
    HasEnded(0);
  }

  // `flags` are those of waitpid.
  bool HasEnded(int flags) {
    while (!ended_) {
      int status = 0;
      const pid_t result = waitpid(id_, &status, flags);
      if (result == 0) return false;
      if (result > 0) status_ = status;
      ended_ = result > 0 || errno != EINTR;
    }
    return true;
  }

  void YieldCores() const {
    constexpr int kNiceness = 10;
    setpriority(PRIO_PGRP, id_, getpriority(PRIO_PROCESS, 0) + kNiceness);
  }

  void Interrupt() {
    if (!HasEnded(WNOHANG)) kill(id_, SIGINT);
  }

  // As waitpid gives it. Absent if the host reaps its children by itself.
  std::optional<int> status() const { return status_; }

 private:
  pid_t id_ = 0;
  bool ended_ = false;
  std::optional<int> status_;
};

std::string Scrubbed(std::string text, const ChildCommand& command) {
  if (command.private_path.empty()) return text;
  for (size_t at = 0; (at = text.find(command.private_path, at)) != std::string::npos;) {
    text.replace(at, command.private_path.size(), command.public_name);
    at += command.public_name.size();
  }
  return text;
}

// Hands on the whole lines in `pending`, and removes them from it.
void TakeLines(std::string& pending, const ChildCommand& command, const Observer& observer,
               std::string& errors) {
  size_t start = 0;
  for (size_t end = 0; (end = pending.find('\n', start)) != std::string::npos; start = end + 1) {
    const std::string line = pending.substr(start, end + 1 - start);
    const Json event = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (event.contains("note")) {
      observer.on_note(Scrubbed(event.value("note", ""), command));
    } else if (event.contains("progress")) {
      observer.on_progress(Scrubbed(event.value("progress", ""), command),
                           event.value("done", -1.0));
    } else if (errors.size() < kLongestErrors) {
      errors += Scrubbed(line, command);
    }
  }
  pending.erase(0, start);
}

}  // namespace

std::string ChildResult::Message() const {
  constexpr std::string_view kPrefix = "\nwhet: ";
  std::string message = "\n" + errors;
  const size_t last = message.rfind(kPrefix);
  message.erase(0, last == std::string::npos ? 1 : last + kPrefix.size());
  message.erase(message.find_last_not_of('\n') + 1);
  return message.empty() ? "whet ended with status " + std::to_string(status) : message;
}

void ChildResult::Check() const {
  if (status == 0) return;
  throw Error(status == 2 ? Error::Kind::kBadInput : Error::Kind::kFailed, Message());
}

ChildResult RunChild(const ChildCommand& command, const Observer& observer) {
  std::array<Pipe, 3> pipes;
  auto& [output, errors, status] = pipes;
  Process child(command, {FileInMemory(BytesOf(command.input)).get(), output.writer.get(),
                          errors.writer.get(), status.writer.get()});
  for (Pipe& pipe : pipes) pipe.writer = {};
  if (observer.in_background) child.YieldCores();

  // A fork of the host may have copied the pipes, so their ends may never come.
  ChildResult result;
  bool interrupted = false;
  for (bool ended = false; !ended;) {
    std::array<pollfd, 3> waits{};
    for (size_t i = 0; i < pipes.size(); ++i) waits[i] = {pipes[i].reader.get(), POLLIN};
    const bool open = output.reader || errors.reader || status.reader;
    poll(waits.data(), waits.size(), open ? kPollMs : 1);
    ended = child.HasEnded(WNOHANG);
    for (Pipe& pipe : pipes) pipe.Drain();
    if (ended && !errors.text.empty() && !errors.text.ends_with('\n')) errors.text += '\n';
    TakeLines(errors.text, command, observer, result.errors);
    if (ended || interrupted || !observer.interrupted()) continue;
    if (!command.stops_gracefully) throw Error(Error::Kind::kInterrupted, "interrupted");
    interrupted = true;
    child.Interrupt();
  }

  result.output = std::move(output.text);
  const std::optional<int> waited = child.status();
  if (!status.text.empty() || (waited && WIFEXITED(*waited))) {
    result.status = status.text.empty() ? WEXITSTATUS(*waited) : status.text[0];
    return result;
  }
  if (interrupted) throw Error(Error::Kind::kInterrupted, "interrupted");
  std::string message = "the whet program died";
  if (waited) message += std::string(" of SIG") + (sigabbrev_np(WTERMSIG(*waited)) ?: "RT");
  if (!command.public_name.empty()) message += " while it worked on " + command.public_name;
  if (waited && WTERMSIG(*waited) == SIGKILL) message += ", perhaps for lack of memory";
  if (!result.errors.empty()) message += ": " + result.Message();
  throw Error(Error::Kind::kFailed, message);
}

}  // namespace whet::session
