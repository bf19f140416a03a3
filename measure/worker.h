// A worker dials the daemon, leases batches of schedules, and has a child process compile, verify
// and time them. It runs no generated code and no LLVM itself, so no candidate can end it.
#pragma once

#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "measure/cores.h"

namespace whet {

// The single argument with which a program is started again as a measuring child. Its `main` must
// then return RunMeasuringChild(), before it does anything else.
inline constexpr std::string_view kMeasuringChildArgument = "--measuring-child";

int RunMeasuringChild();

struct WorkerOptions {
  // "HOST:PORT" or "unix:PATH".
  std::string server;
  // The CPUs to compile and time on. Empty for all that the process may use.
  std::vector<int> cores;
  // How long the daemon may take to answer for the first time. Once it has, the worker waits for it
  // through any outage.
  absl::Duration first_contact = absl::Seconds(5);
};

// Works until `stop` is requested, and then returns OK within a moment, giving up the batch in
// hand. Fails with Unavailable if there is no first contact, and with InvalidArgument for cores
// that the process may not use. May run on any thread.
absl::Status RunWorker(const WorkerOptions& options, const std::stop_token& stop);

}  // namespace whet
