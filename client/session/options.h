#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "compiler/runtime/interface.h"

namespace whet::session {

// These mean what the flags of the same names do.
struct Options {
  int threads = 0;  // 0 for as many physical cores as affinity and the cgroup's quota allow.
  std::vector<std::string> dims;
  std::string backends;  // Empty for the default.
  // With neither, the environment decides where records live, as it does for `whet`.
  std::filesystem::path db;
  std::string server;
  // Submits the sizes that are run to the daemon, in the background, and takes up what it finds.
  bool tune_misses = false;
  whet_borrow_threads borrow_threads = nullptr;  // As in whet_options.
  // The `whet` program. By default it is bin/whet beside the shared library that holds this code.
  std::filesystem::path program;
};

// The name in one of Options::dims.
inline std::string DimensionOf(const std::string& dim) {
  std::string name = dim.substr(0, dim.rfind('='));
  name.erase(name.find_last_not_of(' ') + 1);
  return name.erase(0, name.find_first_not_of(' '));
}

// How a call that may take long talks to its caller. All are called on the caller's thread.
struct Observer {
  // Something that the user should know, such as that the daemon cannot be reached.
  std::function<void(const std::string&)> on_note = [](const std::string&) {};
  // What is being done, as one line, and the share of it that is done, or -1 if that is not known.
  std::function<void(const std::string&, double)> on_progress = [](const std::string&, double) {};
  // Asked ten times a second during a wait. Once it returns true the call ends as soon as it can.
  std::function<bool()> interrupted = [] { return false; };
  // Nobody waits for the call, so its children yield the cores to runs.
  bool in_background = false;
};

}  // namespace whet::session
