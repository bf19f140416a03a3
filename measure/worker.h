// A worker dials the daemon, leases batches of schedules, and has a child process compile, verify
// and time them. It runs no generated code and no LLVM itself, so no candidate can end it.
#pragma once

#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "measure/harness/cores.h"
#include "proto/credentials.h"

namespace whet {

// The single argument with which a program is started again as a measuring child. Its `main` must
// then return RunMeasuringChild(), before it does anything else.
inline constexpr std::string_view kMeasuringChildArgument = "--measuring-child";

int RunMeasuringChild();

struct WorkerOptions {
  // "HOST:PORT" or "unix:PATH".
  std::string server;
  Credentials credentials;  // They stay in this process: no measuring child gets them.
  // The CPUs to compile and time on, which no other worker may then have. If empty, the worker
  // takes its share of all that the process may use (core_claims.h). Either way it uses only whole
  // cores of one kind, and takes work for no more threads than its cgroup's quota (cores.h).
  std::vector<int> cores;
  // The library backends to offer, where this machine has them. With those of a GPU, the worker
  // fails unless it can run generated code on one.
  std::vector<std::string> libraries;
  // The process has other work, and the daemon no other worker. The worker then confines only its
  // child, takes turns on cores that others own, uses spare CPUs for a job that needs them, and
  // fails if one of `libraries` is missing.
  bool embedded = false;
  // How long the daemon may take to answer for the first time. Once it has, the worker waits for it
  // through any outage.
  absl::Duration first_contact = absl::Seconds(5);
  // How long the worker may take, once told to stop, to finish and report the batch in hand.
  absl::Duration drain = absl::ZeroDuration();
};

// Tests itself, works until `stop` is requested, drains, and returns OK. Fails with Unavailable if
// there is no first contact, with InvalidArgument for cores that the process may not use, and
// otherwise if its cores are taken, the daemon refuses it, or it fails its self-test, which it
// repeats before it reports a round as failed. Logs through proto/log.h. May run on any thread.
absl::Status RunWorker(const WorkerOptions& options, const std::stop_token& stop);

}  // namespace whet
