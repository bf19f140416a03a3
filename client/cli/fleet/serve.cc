#include <sys/resource.h>

#include <csignal>
#include <memory>

#include "client/cli/commands.h"
#include "client/cli/flags.h"
#include "client/cli/interrupt.h"
#include "proto/log.h"
#include "proto/status.h"
#include "tuner/service/daemon.h"

namespace whet {
namespace {

constexpr char kDefaultAddress[] = "127.0.0.1:7461";
// Less than Kubernetes and the files in deploy/ allow before they kill.
constexpr absl::Duration kDrainLimit = absl::Seconds(15);

// Each worker needs a descriptor, and the usual soft limit is 1024.
void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

absl::Status Serve(DaemonOptions options) {
  WHET_ASSIGN_OR_RETURN(const Store store, ChooseDatabase({.db = options.database}));
  WHET_RETURN_IF_ERROR(MakeDefaultFolder(store));
  options.database = store.db;
  RaiseDescriptorLimit();
  // A limit on the size of files then pauses tuning, as a full disk does.
  std::signal(SIGXFSZ, SIG_IGN);
  StartLog();
  Interrupt interrupt;
  WHET_ASSIGN_OR_RETURN(std::unique_ptr<Daemon> daemon, Daemon::Start(options));

  std::vector<LogField> fields = {{"database", store.db}, {"address", daemon->address()}};
  if (!options.http_address.empty()) fields.push_back({"http", daemon->http_address()});
  LogInfo("serving", fields);
  if (options.insecure && options.tokens.empty()) {
    LogWarning("no tokens: whoever can reach the daemon can do everything");
  } else if (options.insecure && options.tls_key.empty()) {
    LogWarning("no TLS: tokens travel in clear");
  }
  interrupt.Wait();
  LogInfo("draining");
  daemon->Drain(kDrainLimit);
  daemon.reset();
  LogInfo("stopped");
  return absl::OkStatus();
}

}  // namespace

void AddServeCommand(Command whet) {
  Command command = whet.Add(
      "serve", "Run a daemon that keeps records and hands jobs to workers",
      {"whet serve --db records.db --http 127.0.0.1:7462",
       "whet serve --listen 0.0.0.0:7461 --tls-cert cert.pem --tls-key key.pem --tokens tokens"});
  const auto options = std::make_shared<DaemonOptions>();
  options->address = kDefaultAddress;
  command.Option("--db", "FILE", options->database,
                 "The database (default: $WHET_DB, or whet/records.db in $XDG_DATA_HOME)");
  command.Option("--listen", "HOST:PORT", options->address,
                 Cat("Where to listen; port 0 picks a free one (default: ", kDefaultAddress, ")"));
  command.Option("--http", "HOST:PORT", options->http_address,
                 "Also serve the dashboard, /metrics and /healthz here");
  command.Option("--tls-cert", "FILE", options->tls_certificate,
                 "Use TLS on both ports, with this certificate or chain in PEM form");
  command.Option("--tls-key", "FILE", options->tls_key, "The certificate's key");
  command.Option("--tokens", "FILE", options->tokens,
                 "Let in only the tokens that `whet token add` has put in this file");
  command.Flag("--insecure", options->insecure,
               "Allow an address other than loopback without TLS or without tokens");
  const auto expiry = std::make_shared<std::string>(absl::FormatDuration(options->stranded_expiry));
  command.Option(
      "--expire-after", "DURATION", *expiry,
      Cat("End a job that has had no suitable worker for this long (default: ", *expiry, ")"));
  const auto lease_ms = std::make_shared<int64_t>(absl::ToInt64Milliseconds(options->lease_expiry));
  command.IntegerOption("--internal-lease-ms", *lease_ms, 1, 3'600'000, "");
  command.OnRun([options, expiry, lease_ms]() -> absl::Status {
    WHET_ASSIGN_OR_RETURN(options->stranded_expiry, ParseJobTime("--expire-after", *expiry));
    options->lease_expiry = absl::Milliseconds(*lease_ms);
    return Serve(*options);
  });
}

}  // namespace whet
