#include "tuner/service/handlers.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "compiler/graph/keys/key_history.h"
#include "compiler/graph/partition.h"
#include "database/planning/find_schedules.h"
#include "database/reader_pool.h"
#include "proto/rpc.h"
#include "proto/schedules.grpc.pb.h"
#include "proto/status.h"
#include "proto/whet.grpc.pb.h"
#include "tuner/service/access/gate.h"

namespace whet {
namespace {

constexpr absl::Duration kWatchInterval = absl::Seconds(1);
constexpr absl::Duration kLongestLeaseWait = absl::Minutes(1);
constexpr int kMostLookupQueries = 100'000;
constexpr size_t kLongestLeaseRequest = 8 << 10;
constexpr size_t kLongestResults = 4 << 20;

template <typename Message>
grpc::Status Respond(absl::StatusOr<Message> result, Message* response) {
  if (!result.ok()) return ToGrpc(result.status());
  *response = *std::move(result);
  return grpc::Status::OK;
}

grpc::Status TooLong(const char* what, size_t limit) {
  return ToGrpc(BadInput(what, " may have up to ", limit, " bytes"));
}

grpc::Status TooMany(const char* who, int limit) {
  return ToGrpc(absl::ResourceExhaustedError(Cat("the daemon has ", limit, " ", who, " already")));
}

class RecordsService final : public v1::Records::Service {
 public:
  explicit RecordsService(std::unique_ptr<ReaderPool> readers) : readers_(std::move(readers)) {}

  grpc::Status Lookup(grpc::ServerContext* /*context*/, const v1::LookupRequest* request,
                      v1::LookupResponse* response) override {
    if (request->queries_size() > kMostLookupQueries) {
      return ToGrpc(BadInput("a lookup may have up to ", kMostLookupQueries, " queries"));
    }
    // A request that was written by hand may have no key version, and means the current one.
    v1::LookupRequest completed;
    if (request->key_version() == 0) {
      completed = *request;
      completed.set_key_version(kKeyVersion);
      request = &completed;
    }
    return Respond(readers_->Lookup(*request), response);
  }

 private:
  const std::unique_ptr<ReaderPool> readers_;
};

class SchedulesService final : public v1::Schedules::Service {
 public:
  explicit SchedulesService(std::unique_ptr<ReaderPool> readers) : readers_(std::move(readers)) {}

  grpc::Status Find(grpc::ServerContext* context, const v1::FindRequest* request,
                    v1::FindResponse* response) override {
    const auto look_up = [&](const v1::LookupRequest& lookup) {
      return context->IsCancelled() ? absl::CancelledError("the caller has gone")
                                    : readers_->Lookup(lookup);
    };
    return Respond(FindSchedules(*request, look_up), response);
  }

 private:
  const std::unique_ptr<ReaderPool> readers_;
};

class JobsService final : public v1::Jobs::Service {
 public:
  JobsService(Tuner& tuner, TokenFile* tokens) : tuner_(tuner), tokens_(tokens) {}

  grpc::Status SubmitJob(grpc::ServerContext* /*context*/, const v1::JobSpec* spec,
                         v1::Job* job) override {
    return Respond(tuner_.Submit(*spec), job);
  }

  grpc::Status WatchJob(grpc::ServerContext* context, const v1::JobId* request,
                        grpc::ServerWriter<v1::Job>* writer) override {
    for (absl::Duration wait = absl::ZeroDuration();; wait = kWatchInterval) {
      const absl::StatusOr<v1::Job> job = tuner_.Await(request->id(), wait);
      if (const absl::Status verdict = StillAllowed(*context); !verdict.ok()) {
        return ToGrpc(verdict);
      }
      if (!job.ok() || !writer->Write(*job) || HasEnded(*job)) return ToGrpc(job.status());
    }
  }

  grpc::Status CancelJob(grpc::ServerContext* /*context*/, const v1::JobId* request,
                         v1::Job* job) override {
    return Respond(tuner_.Cancel(request->id()), job);
  }

  grpc::Status CancelJobs(grpc::ServerContext* /*context*/, const v1::JobFilter* filter,
                          v1::JobList* jobs) override {
    return Respond(tuner_.Cancel(*filter), jobs);
  }

  grpc::Status WithdrawJob(grpc::ServerContext* /*context*/, const v1::JobId* request,
                           v1::Job* job) override {
    return Respond(tuner_.Withdraw(request->id(), request->after_finals()), job);
  }

  grpc::Status GetStatus(grpc::ServerContext* /*context*/, const v1::StatusRequest* /*request*/,
                         v1::StatusResponse* response) override {
    return Respond(tuner_.GetStatus(), response);
  }

 private:
  absl::Status StillAllowed(const grpc::ServerContext& context) const {
    if (tokens_ == nullptr) return absl::OkStatus();
    return tokens_->Authorize(TokenOfCall(context), Role::kRead).status();
  }

  Tuner& tuner_;
  TokenFile* tokens_;
};

class WorkService final : public v1::Work::Service {
 public:
  explicit WorkService(Tuner& tuner) : tuner_(tuner) {}

  grpc::Status TakeLease(grpc::ServerContext* context, const v1::LeaseRequest* request,
                         v1::LeaseResponse* response) override {
    if (request->ByteSizeLong() > kLongestLeaseRequest) {
      return TooLong("a request for a lease", kLongestLeaseRequest);
    }
    if (request->wait_ms() < 0) {  // The worker is leaving.
      tuner_.RemoveWorker(request->worker().name());
      return grpc::Status::OK;
    }
    const absl::Cleanup leave = [this] { --waiting_; };
    if (++waiting_ > kMostWaitingWorkers) return TooMany("idle workers", kMostWaitingWorkers);
    const absl::Duration wait = std::min(absl::Milliseconds(request->wait_ms()), kLongestLeaseWait);
    return Respond(tuner_.TakeLease(request->worker(), wait, request->calibration_us(),
                                    [context] { return context->IsCancelled(); }),
                   response);
  }

  grpc::Status RenewLease(grpc::ServerContext* /*context*/, const v1::RenewRequest* request,
                          v1::RenewResponse* response) override {
    response->set_wanted(tuner_.RenewLease(request->lease()));
    return grpc::Status::OK;
  }

  grpc::Status ReportResults(grpc::ServerContext* /*context*/, const v1::Results* results,
                             v1::ResultsResponse* response) override {
    if (results->ByteSizeLong() > kLongestResults) return TooLong("results", kLongestResults);
    const absl::StatusOr<bool> accepted = tuner_.Report(*results);
    response->set_accepted(accepted.value_or(false));
    return ToGrpc(accepted.status());
  }

 private:
  Tuner& tuner_;
  std::atomic<int> waiting_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<grpc::Service>> MakeRecordsService(const std::string& database) {
  WHET_ASSIGN_OR_RETURN(std::unique_ptr<ReaderPool> readers, ReaderPool::Open(database, StemOfKey));
  return std::make_unique<RecordsService>(std::move(readers));
}

absl::StatusOr<std::unique_ptr<grpc::Service>> MakeSchedulesService(const std::string& database) {
  WHET_ASSIGN_OR_RETURN(std::unique_ptr<ReaderPool> readers, ReaderPool::Open(database, StemOfKey));
  return std::make_unique<SchedulesService>(std::move(readers));
}

std::unique_ptr<grpc::Service> MakeJobsService(Tuner& tuner, TokenFile* tokens) {
  return std::make_unique<JobsService>(tuner, tokens);
}

std::unique_ptr<grpc::Service> MakeWorkService(Tuner& tuner) {
  return std::make_unique<WorkService>(tuner);
}

}  // namespace whet
