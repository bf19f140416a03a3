#include "client/cli/db/admin.h"

#include <cstring>
#include <filesystem>
#include <fstream>
#include <utility>

#include "absl/time/clock.h"
#include "client/cli/output.h"
#include "compiler/artifact/draft_file.h"
#include "compiler/graph/keys/key_history.h"
#include "database/admin/dump.h"
#include "database/admin/import.h"
#include "database/admin/prune.h"
#include "database/admin/snapshot.h"
#include "database/reader.h"
#include "proto/admin.grpc.pb.h"
#include "proto/chunks.h"
#include "proto/rpc.h"
#include "proto/status.h"
#include "tuner/service/admin_rules.h"

namespace whet {
namespace {

// A daemon that has gone is noticed much sooner, by its silence.
constexpr absl::Duration kLongestAdminCall = absl::Hours(6);

class FileAdmin final : public DatabaseAdmin {
 public:
  explicit FileAdmin(Store store) : store_(std::move(store)) {}

  absl::Status Export(const v1::ExportRequest& request, const std::string& path) override {
    return WriteSnapshot(store_.db, request, StemOfKey, path);
  }

  absl::Status Dump(std::ostream& out) override { return DumpDatabase(store_.db, out); }

  absl::StatusOr<v1::ImportResponse> Import(const std::string& path) override {
    return ImportDatabase(path, CompilerRules(), std::bind_front(&FileAdmin::Edit, this));
  }

  absl::StatusOr<v1::CheckResponse> Check() override {
    WHET_ASSIGN_OR_RETURN(const auto faults, CheckDatabase(store_.db, CompilerRules()));
    v1::CheckResponse response;
    response.mutable_faults()->Add(faults.begin(), faults.end());
    return response;
  }

  absl::StatusOr<v1::PruneResponse> Prune(const v1::PruneRequest& request) override {
    WHET_RETURN_IF_ERROR(OpenExisting(store_.db).status());
    return PruneDatabase(absl::Now() - absl::Milliseconds(request.older_than_ms()),
                         std::bind_front(&FileAdmin::Edit, this));
  }

 private:
  // Opens the file only now, so that an import that is refused makes no database.
  absl::Status Edit(const std::function<absl::Status(Database&)>& edit) {
    if (writer_ == nullptr) {
      WHET_RETURN_IF_ERROR(MakeDefaultFolder(store_));
      absl::StatusOr<std::unique_ptr<Database>> opened =
          Database::Open(store_.db, &CompilerRules());
      if (absl::IsAlreadyExists(opened.status())) {
        return absl::AlreadyExistsError(
            Cat(opened.status().message(), ": try again once that has ended"));
      }
      WHET_ASSIGN_OR_RETURN(writer_, std::move(opened));
    }
    return edit(*writer_);
  }

  const Store store_;
  std::unique_ptr<Database> writer_;
};

class DaemonAdmin final : public DatabaseAdmin {
 public:
  explicit DaemonAdmin(const Store& daemon)
      : address_(daemon.server),
        channel_(Dial(address_, daemon.credentials)),
        stub_(v1::Admin::NewStub(channel_)) {}

  absl::Status Export(const v1::ExportRequest& request, const std::string& path) override {
    const std::unique_ptr<grpc::ClientContext> context = Call();
    std::ofstream file(path, std::ios::binary);
    return Receive(*context, *stub_->Export(context.get(), request), file);
  }

  absl::Status Dump(std::ostream& out) override {
    const std::unique_ptr<grpc::ClientContext> context = Call();
    return Receive(*context, *stub_->Dump(context.get(), {}), out);
  }

  absl::StatusOr<v1::ImportResponse> Import(const std::string& path) override {
    // Part of the database may be in its log, and it may be changing.
    std::error_code no_folder;
    const std::filesystem::path folder = std::filesystem::temp_directory_path(no_folder);
    WHET_ASSIGN_OR_RETURN(const std::unique_ptr<DraftFile> snapshot,
                          DraftFile::Beside(folder / "a copy to import"));
    WHET_RETURN_IF_ERROR(WriteSnapshot(path, {}, StemOfKey, snapshot->path()));
    std::ifstream file(snapshot->path(), std::ios::binary);
    const std::unique_ptr<grpc::ClientContext> context = Call();
    v1::ImportResponse response;
    const auto writer = stub_->Import(context.get(), &response);
    if (SendChunks(file, *writer)) writer->WritesDone();
    if (file.bad()) context->TryCancel();
    WHET_RETURN_IF_ERROR(FromGrpc(writer->Finish(), address_));
    return response;
  }

  absl::StatusOr<v1::CheckResponse> Check() override {
    v1::CheckResponse response;
    WHET_RETURN_IF_ERROR(FromGrpc(stub_->Check(Call().get(), {}, &response), address_));
    return response;
  }

  absl::StatusOr<v1::PruneResponse> Prune(const v1::PruneRequest& request) override {
    v1::PruneResponse response;
    WHET_RETURN_IF_ERROR(FromGrpc(stub_->Prune(Call().get(), request, &response), address_));
    return response;
  }

 private:
  std::unique_ptr<grpc::ClientContext> Call() const {
    AwaitConnection(*channel_, kStartingDaemonWait);
    return CallWithin(kLongestAdminCall);
  }

  absl::Status Receive(grpc::ClientContext& context, grpc::ClientReader<v1::Chunk>& reader,
                       std::ostream& out) const {
    for (v1::Chunk chunk; out && reader.Read(&chunk);) out << chunk.data() << std::flush;
    if (out) return FromGrpc(reader.Finish(), address_);
    const std::string reason = std::strerror(errno);
    context.TryCancel();
    reader.Finish();
    return absl::DataLossError(Cat("cannot write what the daemon sent: ", reason));
  }

  const std::string address_;
  const std::shared_ptr<grpc::Channel> channel_;
  const std::unique_ptr<v1::Admin::Stub> stub_;
};

}  // namespace

std::unique_ptr<DatabaseAdmin> DatabaseAdmin::ForReading(const Store& store) {
  if (store.server.empty()) return std::make_unique<FileAdmin>(store);
  return std::make_unique<DaemonAdmin>(store);
}

absl::StatusOr<std::unique_ptr<DatabaseAdmin>> DatabaseAdmin::ForWriting(const Store& store) {
  WHET_ASSIGN_OR_RETURN(const Store live, LiveStore(store));
  if (live.server != store.server) {
    Note(Cat("whet: ", store.db, " is served at ", Printable(live.server),
             ", so that daemon does this"));
  }
  return ForReading(live);
}

}  // namespace whet
