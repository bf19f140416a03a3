#include "tuner/service/records.h"

#include <utility>

#include "compiler/graph/keys/key_history.h"
#include "compiler/graph/partition.h"
#include "database/planning/find_schedules.h"
#include "database/reader_pool.h"
#include "proto/rpc.h"
#include "proto/schedules.grpc.pb.h"
#include "proto/status.h"
#include "proto/whet.grpc.pb.h"

namespace whet {
namespace {

constexpr int kMostLookupQueries = 100'000;

class RecordsService final : public v1::Records::Service {
 public:
  explicit RecordsService(std::unique_ptr<ReaderPool> readers) : readers_(std::move(readers)) {}

  grpc::Status Lookup(grpc::ServerContext* /*context*/, const v1::LookupRequest* request,
                      v1::LookupResponse* response) override {
    if (request->queries_size() > kMostLookupQueries) {
      return ToGrpc(BadInput("a lookup may have up to ", kMostLookupQueries, " queries"));
    }
    // Somebody writing a request by hand means today's keys.
    v1::LookupRequest completed;
    if (request->key_version() == 0) {
      completed = *request;
      completed.set_key_version(kKeyVersion);
      request = &completed;
    }
    absl::StatusOr<v1::LookupResponse> found = readers_->Lookup(*request);
    if (!found.ok()) return ToGrpc(found.status());
    *response = *std::move(found);
    return grpc::Status::OK;
  }

 private:
  const std::unique_ptr<ReaderPool> readers_;
};

class SchedulesService final : public v1::Schedules::Service {
 public:
  explicit SchedulesService(std::unique_ptr<ReaderPool> readers) : readers_(std::move(readers)) {}

  grpc::Status Find(grpc::ServerContext* context, const v1::FindRequest* request,
                    v1::FindResponse* response) override {
    absl::StatusOr<v1::FindResponse> found = FindSchedules(
        *request, [&](const v1::LookupRequest& lookup) -> absl::StatusOr<v1::LookupResponse> {
          if (context->IsCancelled()) return absl::CancelledError("the caller has gone");
          return readers_->Lookup(lookup);
        });
    if (!found.ok()) return ToGrpc(found.status());
    *response = *std::move(found);
    return grpc::Status::OK;
  }

 private:
  const std::unique_ptr<ReaderPool> readers_;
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

}  // namespace whet
