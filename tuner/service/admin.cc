#include "tuner/service/admin.h"

#include <sys/stat.h>

#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <streambuf>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_replace.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "compiler/graph/keys/key_history.h"
#include "database/admin/dump.h"
#include "database/admin/import.h"
#include "database/admin/prune.h"
#include "database/admin/snapshot.h"
#include "database/sqlite/errors.h"
#include "proto/admin.grpc.pb.h"
#include "proto/chunks.h"
#include "proto/log.h"
#include "proto/rpc.h"
#include "proto/status.h"
#include "tuner/service/admin_rules.h"
#include "tuner/service/rival_jobs.h"

namespace whet {
namespace {

// The limit for each CallQueue. Each call may hold a copy of the database on the disk.
constexpr int kMostAdminCalls = 16;
constexpr int kMostExportedBuilds = 10'000;

absl::Status ScratchFailure() {
  return {IsNoSpace(errno) ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
          Cat("the daemon cannot write beside its database: ", std::strerror(errno))};
}

absl::Status NotSent() { return absl::DataLossError("the file could not be sent"); }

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

// Sends what is written to it, a chunk at a time.
class ChunkBuffer final : public std::streambuf {
 public:
  explicit ChunkBuffer(grpc::ServerWriter<v1::Chunk>& writer) : writer_(writer) {}

 private:
  std::streamsize xsputn(const char* bytes, std::streamsize count) override {
    std::string& data = *chunk_.mutable_data();
    for (std::string_view rest(bytes, count); !rest.empty();) {
      const std::string_view part = rest.substr(0, kChunkBytes - data.size());
      data += part;
      rest.remove_prefix(part.size());
      if (data.size() == kChunkBytes && sync() != 0) return 0;
    }
    return count;
  }

  int_type overflow(int_type character) override {
    const char byte = traits_type::to_char_type(character);
    return xsputn(&byte, 1) == 1 ? character : traits_type::eof();
  }

  int sync() override {
    const bool sent = chunk_.data().empty() || writer_.Write(chunk_);
    chunk_.mutable_data()->clear();
    return sent ? 0 : -1;
  }

  grpc::ServerWriter<v1::Chunk>& writer_;
  v1::Chunk chunk_;
};

absl::Status SendStream(grpc::ServerWriter<v1::Chunk>& writer,
                        const std::function<absl::Status(std::ostream&)>& write) {
  ChunkBuffer buffer(writer);
  std::ostream out(&buffer);
  WHET_RETURN_IF_ERROR(write(out));
  return out.flush() ? absl::OkStatus() : NotSent();
}

// Limits and serialises one kind of call from one role, so that it cannot block another role's.
class CallQueue {
 public:
  explicit CallQueue(std::string scratch) : scratch_(std::move(scratch)) { ClearScratch(); }

  grpc::Status Admit(const std::function<absl::Status()>& call) {
    const absl::Cleanup leave = [this] { --calls_; };
    if (++calls_ <= kMostAdminCalls) return ToGrpc(call());
    return ToGrpc(absl::ResourceExhaustedError("the daemon has too many `db` commands at once"));
  }

  // Runs `work` under `mutex_`. It polls for that, so that a cancelled call stops waiting.
  absl::Status RunExclusively(grpc::ServerContext& context,
                              const std::function<absl::Status()>& work) {
    while (!mutex_.TryLock()) {
      if (context.IsCancelled()) return absl::CancelledError("the caller has gone");
      absl::SleepFor(absl::Milliseconds(10));
    }
    absl::Status status = work();
    mutex_.Unlock();
    return status;
  }

  // As RunExclusively, and gives `work` the name of a file that is removed afterwards.
  absl::Status WithScratchFile(grpc::ServerContext& context,
                               const std::function<absl::Status(const std::string& path)>& work) {
    return RunExclusively(context, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) -> absl::Status {
      if (mkdir(scratch_.c_str(), 0700) != 0) return ScratchFailure();
      const std::string path = scratch_ + "/file";
      const absl::Status status = work(path);
      ClearScratch();
      return {status.code(), absl::StrReplaceAll(status.message(), {{path, "the file"}})};
    });
  }

 private:
  void ClearScratch() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    std::error_code ignored;
    std::filesystem::remove_all(scratch_, ignored);
  }

  std::atomic<int> calls_ = 0;
  absl::Mutex mutex_;  // Comes before the tuner's. No call holds those of two queues.
  const std::string scratch_ ABSL_GUARDED_BY(mutex_);  // What is guarded is the folder.
};

class AdminService final : public v1::Admin::Service {
 public:
  AdminService(Tuner& tuner, const std::string& database, CallQuotas::RoleOfCall role_of)
      : tuner_(tuner),
        database_(database),
        role_of_(std::move(role_of)),
        admins_(database + "-scratch") {
    for (const Role role : {Role::kRead, Role::kSubmit, Role::kWorker, Role::kAdmin}) {
      readers_.try_emplace(role, Cat(database, "-", RoleName(role), "-export"));
    }
  }

  grpc::Status Export(grpc::ServerContext* context, const v1::ExportRequest* request,
                      grpc::ServerWriter<v1::Chunk>* writer) override {
    if (request->builds_size() > kMostExportedBuilds) {
      return ToGrpc(BadInput("an export may name up to ", kMostExportedBuilds,
                             " lookups: give fewer models"));
    }
    CallQueue& queue = readers_.at(role_of_(*context));
    return queue.Admit([&] {
      // The file is finished before any of it is sent, so that a slow caller blocks nobody.
      std::ifstream file;
      absl::Status made = queue.WithScratchFile(*context, [&](const std::string& path) {
        WHET_RETURN_IF_ERROR(WriteSnapshot(database_, *request, StemOfKey, path));
        file.open(path, std::ios::binary);
        return absl::OkStatus();
      });
      if (made.ok()) return SendChunks(file, *writer) ? absl::OkStatus() : NotSent();
      if (absl::IsCancelled(made) || absl::IsInvalidArgument(made)) return made;
      return ExportFromMemory(queue, *context, *request, *writer);
    });
  }

  grpc::Status Dump(grpc::ServerContext* context, const v1::DumpRequest* /*request*/,
                    grpc::ServerWriter<v1::Chunk>* writer) override {
    CallQueue& queue = readers_.at(role_of_(*context));
    const auto in_memory = [&](const auto& dump) { return queue.RunExclusively(*context, dump); };
    return queue.Admit([&] {
      return SendStream(*writer,
                        [&](std::ostream& out) { return DumpDatabase(database_, out, in_memory); });
    });
  }

  grpc::Status Import(grpc::ServerContext* context, grpc::ServerReader<v1::Chunk>* reader,
                      v1::ImportResponse* response) override {
    const auto merge = [&](const std::string& path) -> absl::Status {
      WHET_RETURN_IF_ERROR(Receive(*context, *reader, path));
      WHET_ASSIGN_OR_RETURN(*response, ImportDatabase(path, CompilerRules(), EditorFor(*context)));
      LogInfo("imported records", {{"added", response->added()}, {"rivals", response->rivals()}});
      WHET_ASSIGN_OR_RETURN(const std::vector<int64_t> jobs,
                            QueueRivalJobs(tuner_, /*replace=*/response->rivals() > 0));
      response->mutable_jobs()->Add(jobs.begin(), jobs.end());
      return absl::OkStatus();
    };
    return admins_.Admit([&] { return admins_.WithScratchFile(*context, merge); });
  }

  grpc::Status Check(grpc::ServerContext* /*context*/, const v1::CheckRequest* /*request*/,
                     v1::CheckResponse* response) override {
    return admins_.Admit([&]() -> absl::Status {
      WHET_ASSIGN_OR_RETURN(const auto faults, CheckDatabase(database_, CompilerRules()));
      response->mutable_faults()->Add(faults.begin(), faults.end());
      return absl::OkStatus();
    });
  }

  grpc::Status Prune(grpc::ServerContext* context, const v1::PruneRequest* request,
                     v1::PruneResponse* response) override {
    if (request->older_than_ms() < 0) return ToGrpc(BadInput("an age cannot be negative"));
    return admins_.Admit([&]() -> absl::Status {
      const absl::Time cutoff = absl::Now() - absl::Milliseconds(request->older_than_ms());
      WHET_ASSIGN_OR_RETURN(*response, PruneDatabase(cutoff, EditorFor(*context)));
      LogInfo("pruned", {{"trials", response->trials()}, {"bytes", response->freed_bytes()}});
      return absl::OkStatus();
    });
  }

 private:
  // This is for when the database's disk is full or failing. It sends under the queue's mutex, so
  // that memory holds at most one copy for each role.
  absl::Status ExportFromMemory(CallQueue& queue, grpc::ServerContext& context,
                                const v1::ExportRequest& request,
                                grpc::ServerWriter<v1::Chunk>& writer) {
    absl::Status status = queue.RunExclusively(context, [&] {
      return SendStream(writer, [&](std::ostream& out) {
        return StreamSnapshot(database_, request, StemOfKey, out);
      });
    });
    if (!absl::IsOutOfRange(status)) return status;
    return absl::ResourceExhaustedError(Cat("the daemon cannot write beside its database, and ",
                                            status.message(),
                                            ": export on its machine, with --db, to another disk"));
  }

  Editor EditorFor(grpc::ServerContext& context) {
    return [this, &context](const std::function<absl::Status(Database&)>& edit) {
      if (context.IsCancelled()) return absl::CancelledError("the caller has gone");
      // The tuner's mutex is not fair, so the pause lets waiting workers in between edits.
      absl::SleepFor(absl::Milliseconds(1));
      return tuner_.EditDatabase(edit);
    };
  }

  Tuner& tuner_;
  const std::string database_;
  const CallQuotas::RoleOfCall role_of_;
  std::map<Role, CallQueue> readers_;  // For exports and dumps.
  CallQueue admins_;                   // For the calls that only an admin may make.
};

}  // namespace

std::unique_ptr<grpc::Service> MakeAdminService(Tuner& tuner, const std::string& database,
                                                CallQuotas::RoleOfCall role_of) {
  return std::make_unique<AdminService>(tuner, database, std::move(role_of));
}

}  // namespace whet
