// Runs `whet` as a child of a host that may have threads, closed streams and any signal handling.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "client/session/options.h"

namespace whet::session {

struct ChildCommand {
  std::filesystem::path program;
  // After the program's name. Write flags as "--name=value", so that a value stays text.
  std::vector<std::string> arguments;
  std::string input;  // Its standard input.
  // In what the child writes to standard error, `private_path` is replaced by `public_name`.
  std::string private_path;
  std::string public_name;
  // On an interruption the child is killed, and RunChild throws kInterrupted. With this set it gets
  // SIGINT instead, once, and the wait goes on.
  bool stops_gracefully = false;
};

struct ChildResult {
  int status = 0;  // The exit status.
  std::string output;
  std::string errors;  // Standard error, without the events.

  // Why it failed.
  std::string Message() const;
  // Unless the status is 0, throws that: as kBadInput for 2, and else as kFailed.
  void Check() const;
};

// Lines of standard error that are events, as `--internal-events` writes them, go to the observer.
// Throws kFailed if the program cannot be started or dies of a signal, and kInterrupted if it does
// so after an interruption. The child ends if the calling thread does, or if the observer throws.
ChildResult RunChild(const ChildCommand& command, const Observer& observer);

}  // namespace whet::session
