#include "tuner/service/admin.h"

#include <sys/stat.h>

#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "database/dump.h"
#include "database/import.h"
#include "database/no_space.h"
#include "database/prune.h"
#include "database/snapshot.h"
#include "proto/admin.grpc.pb.h"
#include "proto/chunks.h"
#include "proto/log.h"
#include "proto/rpc.h"
#include "proto/status.h"
#include "tuner/service/admin_contests.h"
#include "tuner/service/admin_rules.h"

namespace whet {
namespace {

// Each may hold a copy of the database on the disk.
constexpr int kMostAdminCalls = 16;
constexpr int kMostExportedBuilds = 10'000;

absl::Status ScratchFailure() {
  return {IsNoSpace(errno) ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
          Cat("the daemon cannot write beside its database: ", std::strerror(errno))};
}

absl::Status Receive(grpc::ServerContext& context, grpc::ServerReader<v1::Chunk>& reader,
                     const std::string& path) {
  std::ofstream file(path, std::ios::binary);
  int64_t bytes = 0;
  for (v1::Chunk chunk; file && reader.Read(&chunk); file << chunk.data()) {
    bytes += std::ssize(chunk.data());
    if (bytes > kLargestImportBytes) return ImportTooLarge();
  }
  if (!file.flush()) return ScratchFailure();
  return context.IsCancelled() ? absl::CancelledError("the caller has gone") : absl::OkStatus();
}

class AdminService final : public v1::Admin::Service {
 public:
  AdminService(Tuner& tuner, const std::string& database)
      : tuner_(tuner), database_(database), scratch_(database + "-scratch") {
    ClearScratch();
  }

  grpc::Status Export(grpc::ServerContext* context, const v1::ExportRequest* request,
                      grpc::ServerWriter<v1::Chunk>* writer) override {
    if (request->builds_size() > kMostExportedBuilds) {
      return ToGrpc(BadInput("an export may name up to ", kMostExportedBuilds,
                             " lookups: give fewer models"));
    }
    return Send(*context, *writer,
                [&](const std::string& path) { return WriteSnapshot(database_, *request, path); });
  }

  grpc::Status Dump(grpc::ServerContext* context, const v1::DumpRequest* /*request*/,
                    grpc::ServerWriter<v1::Chunk>* writer) override {
    return Send(*context, *writer, [&](const std::string& path) {
      std::ofstream file(path, std::ios::binary);
      WHET_RETURN_IF_ERROR(DumpDatabase(database_, file));
      return file.flush() ? absl::OkStatus() : ScratchFailure();
    });
  }

  grpc::Status Import(grpc::ServerContext* context, grpc::ServerReader<v1::Chunk>* reader,
                      v1::ImportResponse* response) override {
    const auto merge = [&](const std::string& path) -> absl::Status {
      WHET_RETURN_IF_ERROR(Receive(*context, *reader, path));
      WHET_ASSIGN_OR_RETURN(*response, ImportDatabase(path, CompilerRules(), EditorFor(*context)));
      LogInfo("imported records", {{"added", response->added()}, {"rivals", response->rivals()}});
      WHET_ASSIGN_OR_RETURN(const std::vector<int64_t> jobs,
                            QueueContests(tuner_, /*anew=*/response->rivals() > 0));
      response->mutable_jobs()->Add(jobs.begin(), jobs.end());
      return absl::OkStatus();
    };
    return Admit([&] { return InScratch(*context, merge); });
  }

  grpc::Status Check(grpc::ServerContext* /*context*/, const v1::CheckRequest* /*request*/,
                     v1::CheckResponse* response) override {
    return Admit([&]() -> absl::Status {
      WHET_ASSIGN_OR_RETURN(const auto faults, CheckDatabase(database_, CompilerRules()));
      response->mutable_faults()->Add(faults.begin(), faults.end());
      return absl::OkStatus();
    });
  }

  grpc::Status Prune(grpc::ServerContext* context, const v1::PruneRequest* request,
                     v1::PruneResponse* response) override {
    if (request->older_than_ms() < 0) return ToGrpc(BadInput("an age cannot be negative"));
    return Admit([&]() -> absl::Status {
      const absl::Time cutoff = absl::Now() - absl::Milliseconds(request->older_than_ms());
      WHET_ASSIGN_OR_RETURN(*response, PruneDatabase(cutoff, EditorFor(*context)));
      LogInfo("pruned", {{"trials", response->trials()}, {"bytes", response->freed_bytes()}});
      return absl::OkStatus();
    });
  }

 private:
  using FileWork = std::function<absl::Status(const std::string& path)>;

  grpc::Status Admit(const std::function<absl::Status()>& call) {
    const absl::Cleanup leave = [this] { --calls_; };
    if (++calls_ <= kMostAdminCalls) return ToGrpc(call());
    return ToGrpc(absl::ResourceExhaustedError("the daemon has too many `db` commands at once"));
  }

  Editor EditorFor(grpc::ServerContext& context) {
    return [this, &context](const std::function<absl::Status(Database&)>& edit) {
      if (context.IsCancelled()) return absl::CancelledError("the caller has gone");
      // A mutex does not take turns, and workers wait for this one.
      absl::SleepFor(absl::Milliseconds(1));
      return tuner_.EditDatabase(edit);
    };
  }

  void ClearScratch() const {
    std::error_code ignored;
    std::filesystem::remove_all(scratch_, ignored);
  }

  // Gives `work` the name of a file that is removed afterwards. One call has it at a time.
  absl::Status InScratch(grpc::ServerContext& context, const FileWork& work) {
    std::unique_lock lock(scratch_mutex_, std::try_to_lock);
    while (!lock && !lock.try_lock()) {
      if (context.IsCancelled()) return absl::CancelledError("the caller has gone");
      absl::SleepFor(absl::Milliseconds(10));
    }
    if (mkdir(scratch_.c_str(), 0700) != 0) return ScratchFailure();
    const std::string path = scratch_ + "/file";
    const absl::Status status = work(path);
    ClearScratch();
    return {status.code(), absl::StrReplaceAll(status.message(), {{path, "the file"}})};
  }

  // The file is whole before any of it is sent, so that a slow caller holds up nobody.
  grpc::Status Send(grpc::ServerContext& context, grpc::ServerWriter<v1::Chunk>& writer,
                    const FileWork& make) {
    return Admit([&] {
      std::ifstream file;
      WHET_RETURN_IF_ERROR(InScratch(context, [&](const std::string& path) {
        WHET_RETURN_IF_ERROR(make(path));
        file.open(path, std::ios::binary);
        return absl::OkStatus();
      }));
      return SendChunks(file, writer) ? absl::OkStatus()
                                      : absl::DataLossError("the file could not be sent");
    });
  }

  Tuner& tuner_;
  const std::string database_;
  const std::string scratch_;
  std::atomic<int> calls_ = 0;
  std::mutex scratch_mutex_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeAdminService(Tuner& tuner, const std::string& database) {
  return std::make_unique<AdminService>(tuner, database);
}

absl::Status SubmitContests(Tuner& tuner) { return QueueContests(tuner, /*anew=*/false).status(); }

}  // namespace whet
