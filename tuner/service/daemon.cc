#include "tuner/service/daemon.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "absl/time/clock.h"
#include "database/reader.h"
#include "proto/rpc.h"
#include "proto/status.h"
#include "proto/whet.grpc.pb.h"
#include "tuner/tuner.h"

namespace whet {
namespace {

constexpr int kMostQueries = 100'000;
// How long a call waits before it looks whether its caller is still there.
constexpr absl::Duration kPatience = absl::Seconds(1);
constexpr absl::Duration kLongestWait = absl::Minutes(1);

template <typename Message>
grpc::Status Answer(absl::StatusOr<Message> result, Message* response) {
  if (!result.ok()) return ToGrpc(result.status());
  *response = *std::move(result);
  return grpc::Status::OK;
}

// Has a connection of its own, so that a lookup never waits for the search.
class RecordsService final : public v1::Records::Service {
 public:
  explicit RecordsService(DatabaseReader reader) : reader_(std::move(reader)) {}

  grpc::Status Lookup(grpc::ServerContext* /*context*/, const v1::LookupRequest* request,
                      v1::LookupResponse* response) override {
    if (request->queries_size() > kMostQueries) {
      return ToGrpc(BadInput("a lookup may have up to ", kMostQueries, " queries"));
    }
    const std::scoped_lock lock(mutex_);
    return Answer(reader_.Lookup(*request), response);
  }

 private:
  std::mutex mutex_;
  DatabaseReader reader_;
};

class JobsService final : public v1::Jobs::Service {
 public:
  explicit JobsService(Tuner& tuner) : tuner_(tuner) {}

  grpc::Status SubmitJob(grpc::ServerContext* /*context*/, const v1::JobSpec* spec,
                         v1::Job* job) override {
    return Answer(tuner_.Submit(*spec), job);
  }

  grpc::Status WatchJob(grpc::ServerContext* /*context*/, const v1::JobId* request,
                        grpc::ServerWriter<v1::Job>* writer) override {
    for (absl::Duration wait = absl::ZeroDuration();; wait = kPatience) {
      const absl::StatusOr<v1::Job> job = tuner_.Await(request->id(), wait);
      if (!job.ok() || !writer->Write(*job) || HasEnded(*job)) return ToGrpc(job.status());
    }
  }

  grpc::Status CancelJob(grpc::ServerContext* /*context*/, const v1::JobId* request,
                         v1::Job* job) override {
    return Answer(tuner_.Cancel(request->id()), job);
  }

  grpc::Status GetStatus(grpc::ServerContext* /*context*/, const v1::StatusRequest* /*request*/,
                         v1::StatusResponse* response) override {
    return Answer(tuner_.GetStatus(), response);
  }

 private:
  Tuner& tuner_;
};

class WorkService final : public v1::Work::Service {
 public:
  explicit WorkService(Tuner& tuner) : tuner_(tuner) {}

  grpc::Status TakeLease(grpc::ServerContext* context, const v1::LeaseRequest* request,
                         v1::LeaseResponse* response) override {
    const absl::Time until =
        SteadyNow() + std::min(absl::Milliseconds(request->wait_ms()), kLongestWait);
    while (true) {
      absl::StatusOr<v1::LeaseResponse> result =
          tuner_.TakeLease(request->worker(), std::min(until - SteadyNow(), kPatience));
      if (context->IsCancelled()) {
        tuner_.Dismiss(request->worker().name());
        return grpc::Status::CANCELLED;
      }
      if (!result.ok() || result->has_lease() || SteadyNow() >= until) {
        return Answer(std::move(result), response);
      }
    }
  }

  grpc::Status RenewLease(grpc::ServerContext* /*context*/, const v1::RenewRequest* request,
                          v1::RenewResponse* response) override {
    response->set_wanted(tuner_.RenewLease(request->lease()));
    return grpc::Status::OK;
  }

  grpc::Status ReportResults(grpc::ServerContext* /*context*/, const v1::Results* results,
                             v1::ResultsResponse* response) override {
    const absl::StatusOr<bool> accepted = tuner_.Report(*results);
    response->set_accepted(accepted.value_or(false));
    return ToGrpc(accepted.status());
  }

 private:
  Tuner& tuner_;
};

class GrpcDaemon final : public Daemon {
 public:
  GrpcDaemon(std::unique_ptr<Tuner> tuner, DatabaseReader reader)
      : tuner_(std::move(tuner)), records_(std::move(reader)), jobs_(*tuner_), work_(*tuner_) {}
  GrpcDaemon(const GrpcDaemon&) = delete;
  GrpcDaemon& operator=(const GrpcDaemon&) = delete;

  ~GrpcDaemon() override {
    tuner_->Stop();
    if (listener_.server != nullptr) {
      listener_.server->Shutdown(absl::ToChronoTime(absl::Now() + kPatience));
    }
  }

  absl::Status Serve(const DaemonOptions& options) {
    WHET_ASSIGN_OR_RETURN(listener_, Listen(options.address, {&records_, &jobs_, &work_}));
    if (!options.is_private) tuner_->lock().Advertise(listener_.address);
    return absl::OkStatus();
  }

  const std::string& address() const override { return listener_.address; }

 private:
  std::unique_ptr<Tuner> tuner_;
  RecordsService records_;
  JobsService jobs_;
  WorkService work_;
  Listener listener_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Daemon>> Daemon::Start(const DaemonOptions& options) {
  WHET_ASSIGN_OR_RETURN(std::unique_ptr<Database> database, Database::Open(options.database));
  WHET_ASSIGN_OR_RETURN(
      std::unique_ptr<Tuner> tuner,
      Tuner::Start(std::move(database), {.durable_jobs = !options.is_private, .log = options.log}));
  WHET_ASSIGN_OR_RETURN(DatabaseReader reader, DatabaseReader::Open(options.database));
  auto daemon = std::make_unique<GrpcDaemon>(std::move(tuner), std::move(reader));
  WHET_RETURN_IF_ERROR(daemon->Serve(options));
  return daemon;
}

}  // namespace whet
