#pragma once

#include <functional>
#include <string>

#include "compiler/graph/pass_observer.h"
#include "proto/whet.pb.h"

namespace whet {

// How the driver tells its caller what happens, since it prints nothing. All are called on
// the caller's thread, and by default do nothing.
struct Observer {
  // Something to know about the result, such as that the database does not exist.
  std::function<void(const std::string&)> on_note = [](const std::string&) {};
  // An event in the course of a job, such as a wait or a lost connection.
  std::function<void(const std::string&)> on_event = [](const std::string&) {};
  // Each update of a job that is being watched, including the one that says it has ended.
  std::function<void(const v1::Job&)> on_progress = [](const v1::Job&) {};
  // The start of a phase of a build: "loading", "planning" or "compiling".
  std::function<void(const std::string&)> on_phase = [](const std::string&) {};
  // The graph as imported, and after each pass.
  PassObserver on_pass = [](std::string_view, const Program&) {};
};

}  // namespace whet
