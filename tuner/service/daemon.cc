#include "tuner/service/daemon.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/resource_quota.h>
#include <malloc.h>

#include <atomic>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "proto/log.h"
#include "proto/rpc.h"
#include "proto/status.h"
#include "tuner/service/access/call_quotas.h"
#include "tuner/service/access/certificate_watch.h"
#include "tuner/service/access/gate.h"
#include "tuner/service/admin.h"
#include "tuner/service/admin_rules.h"
#include "tuner/service/handlers.h"
#include "tuner/service/health.h"
#include "tuner/service/metrics.h"
#include "tuner/service/rival_jobs.h"
#include "tuner/service/site.h"
#include "tuner/tuner.h"

namespace whet {
namespace {

// The last 256 threads are for submitting, cancelling, reporting and `db` commands.
constexpr int kMostRpcThreads = kMostWaitingWorkers + kMostCallsWithQuota + 256;
constexpr size_t kMostBufferedBytes = size_t{1} << 30;
// A process may run many workers, and they share its connection.
constexpr int kMostCallsOfAConnection = 1024;

absl::Status CheckExposure(const DaemonOptions& options, const std::string& address) {
  WHET_RETURN_IF_ERROR(CheckAddress(address));
  const bool has_tls = !options.tls_certificate.empty();
  if (IsLoopback(address) || options.insecure || (has_tls && !options.tokens.empty())) {
    return absl::OkStatus();
  }
  return BadInput(address, " is not a loopback address, so it needs TLS and tokens: give ",
                  has_tls                  ? "--tokens too"
                  : options.tokens.empty() ? "--tls-cert, --tls-key and --tokens"
                                           : "--tls-cert and --tls-key too",
                  ". On a network that you trust, --insecure does without them");
}

absl::Status CheckDaemonOptions(const DaemonOptions& options) {
  if (options.tls_certificate.empty() != options.tls_key.empty()) {
    return BadInput("--tls-cert and --tls-key go together");
  }
  if (!options.tls_key.empty() && IsSocketPath(options.address)) {
    return BadInput("TLS needs HOST:PORT to listen on, not ", options.address);
  }
  WHET_RETURN_IF_ERROR(CheckExposure(options, options.address));
  return options.http_address.empty() ? absl::OkStatus()
                                      : CheckExposure(options, options.http_address);
}

// Where a client on this machine finds a daemon that listens on `address`.
std::string LocalAddress(const std::string& address) {
  const bool everywhere = address.starts_with("0.0.0.0:") || address.starts_with("[::]:");
  return everywhere ? Cat("localhost", address.substr(address.rfind(':'))) : address;
}

void BoundResources(grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(kMostBufferedBytes).SetMaxThreads(kMostRpcThreads));
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMostCallsOfAConnection);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 20'000);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 300'000);
  // gRPC inflates a whole message before it looks at its size.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  // With the usual two, a busy daemon starts and ends a thread for nearly every call.
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 16);
}

class GrpcDaemon final : public Daemon {
 public:
  GrpcDaemon() = default;
  GrpcDaemon(const GrpcDaemon&) = delete;
  GrpcDaemon& operator=(const GrpcDaemon&) = delete;

  ~GrpcDaemon() override {
    health_.StopServing();
    if (tuner_ != nullptr) tuner_->Stop();
    if (listener_.server != nullptr) {
      listener_.server->Shutdown(absl::ToChronoTime(absl::Now() + absl::Seconds(1)));
    }
  }

  absl::Status Open(const DaemonOptions& options) {
    WHET_RETURN_IF_ERROR(CheckDaemonOptions(options));
    // Calls search one after another, each on its own thread. With malloc's usual arena for every
    // few threads, each arena would in time grow to the size of a search.
    if (!options.is_private) mallopt(M_ARENA_MAX, 1);
    if (!options.tls_key.empty()) {
      WHET_ASSIGN_OR_RETURN(tls_, LoadTlsIdentity(options.tls_certificate, options.tls_key));
      certificate_watch_.emplace(options.tls_certificate, tls_->expiry);
    }
    if (!options.tokens.empty()) {
      WHET_ASSIGN_OR_RETURN(tokens_, TokenFile::Open(options.tokens));
    }
    // If both the file and the port are taken, the error about the file is the more useful.
    if (!WriterLock::Advertised(options.database).empty()) {
      WHET_RETURN_IF_ERROR(WriterLock::Take(options.database).status());
    }
    std::unique_ptr<Port> http_port;
    if (!options.http_address.empty()) {
      WHET_ASSIGN_OR_RETURN(http_port, Port::Open(options.http_address));
    }
    WHET_RETURN_IF_ERROR(CheckAddressIsFree(options.address));

    WHET_ASSIGN_OR_RETURN(std::unique_ptr<Database> database,
                          Database::Open(options.database, &CompilerRules()));
    const WriterLock& writer_lock = database->lock();
    WHET_ASSIGN_OR_RETURN(
        tuner_, Tuner::Start(std::move(database), {.durable_jobs = !options.is_private,
                                                   .lease_expiry = options.lease_expiry,
                                                   .stranded_expiry = options.stranded_expiry}));
    const absl::Status queued =
        options.is_private ? absl::OkStatus() : QueueRivalJobs(*tuner_, /*replace=*/false).status();
    if (!queued.ok()) {
      LogWarning("cannot queue imported records for timing", {{"error", Cat(queued.message())}});
    }
    WHET_RETURN_IF_ERROR(ServeCalls(options));
    if (http_port != nullptr) ServePages(options, std::move(http_port));
    if (options.is_private) return absl::OkStatus();
    writer_lock.Advertise(LocalAddress(listener_.address));
    // A daemon that nobody calls must still store how long its jobs have been stranded.
    timer_ = std::jthread([this] {
      while (!health_.AwaitStop(SteadyNow() + absl::Seconds(1))) tuner_->HandleTimeouts();
    });
    return absl::OkStatus();
  }

  const std::string& address() const override { return listener_.address; }
  std::string http_address() const override { return http_ ? http_->address() : ""; }

  absl::StatusOr<v1::Job> Submit(const v1::JobSpec& spec, const Alternatives& found) override {
    return tuner_->Submit(spec, &found);
  }

  void Drain(absl::Duration limit) override {
    health_.StopServing();
    tuner_->Drain(limit);
  }

 private:
  const TlsIdentity* tls() const { return tls_ ? &*tls_ : nullptr; }

  absl::Status ServeCalls(const DaemonOptions& options) {
    WHET_ASSIGN_OR_RETURN(services_.emplace_back(), MakeRecordsService(options.database));
    WHET_ASSIGN_OR_RETURN(services_.emplace_back(), MakeSchedulesService(options.database));
    services_.push_back(MakeJobsService(*tuner_, tokens_.get()));
    services_.push_back(MakeWorkService(*tuner_));
    const auto role_of = [this](const grpc::ServerContextBase& call) {
      return RoleOf(TokenOfCall(call), Role::kRead).value_or(Role::kRead);
    };
    if (!options.is_private) {
      services_.push_back(MakeAdminService(*tuner_, options.database, role_of));
    }
    std::vector<grpc::Service*> services;
    for (const auto& service : services_) services.push_back(service.get());
    if (options.is_private) {
      WHET_ASSIGN_OR_RETURN(listener_, Listen(options.address, services));
      return absl::OkStatus();
    }

    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    const auto adjust = [&](grpc::ServerBuilder& builder) {
      BoundResources(builder);
      builder.RegisterService(&health_).RegisterCallbackGenericService(&health_.checker());
      std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> observers;
      observers.push_back(metrics_.CallObserver());
      observers.push_back(quotas_.Enforcer(role_of));
      builder.experimental().SetInterceptorCreators(std::move(observers));
    };
    WHET_ASSIGN_OR_RETURN(
        listener_,
        Listen(options.address, services,
               {GatedCredentials(tls(), std::bind_front(&GrpcDaemon::Admit, this)), adjust}));
    return absl::OkStatus();
  }

  absl::StatusOr<Role> RoleOf(std::string_view token, Role needed) {
    return tokens_ == nullptr ? Role::kAdmin : tokens_->Authorize(token, needed);
  }

  absl::Status Admit(std::string_view method, std::string_view token) {
    const std::optional<Role> needed = RoleNeeded(method);
    if (method == kHealthCheckMethod || (!needed && tokens_ == nullptr)) return absl::OkStatus();
    const absl::StatusOr<Role> role =
        needed ? RoleOf(token, *needed) : absl::UnimplementedError("no such method");
    const absl::Status verdict = role.ok() ? quotas_.CheckQuota(method, *role) : role.status();
    if (verdict.ok()) return verdict;
    metrics_.CountCall(method, verdict.code());
    // At most one line a second, so that a caller without a token cannot fill the disk.
    const int64_t second = absl::ToUnixSeconds(absl::Now());
    if (needed && second_of_refusal_.exchange(second) != second) {
      LogWarning("refused a call",
                 {{"method", std::string(method)}, {"reason", std::string(verdict.message())}});
    }
    return verdict;
  }

  void ServePages(const DaemonOptions& options, std::unique_ptr<Port> port) {
    const Site site = {.database = options.database,
                       .tokens = tokens_.get(),
                       .on_loopback = IsLoopback(options.http_address),
                       .metrics = &metrics_,
                       .serving = [this] { return health_.serving(); },
                       .status = [this] { return tuner_->GetStatus(); }};
    http_.emplace(std::move(port), tls(), std::bind_front(AnswerHttp, site));
  }

  std::optional<TlsIdentity> tls_;
  std::optional<CertificateWatch> certificate_watch_;
  std::unique_ptr<TokenFile> tokens_;
  std::atomic<int64_t> second_of_refusal_ = 0;
  Metrics metrics_;
  CallQuotas quotas_;
  HealthService health_;
  std::unique_ptr<Tuner> tuner_;
  std::vector<std::unique_ptr<grpc::Service>> services_;
  Listener listener_;
  std::optional<HttpServer> http_;
  std::jthread timer_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Daemon>> Daemon::Start(const DaemonOptions& options) {
  auto daemon = std::make_unique<GrpcDaemon>();
  WHET_RETURN_IF_ERROR(daemon->Open(options));
  return daemon;
}

}  // namespace whet
