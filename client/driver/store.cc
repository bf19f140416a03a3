#include "client/driver/store.h"

#include <filesystem>

#include "database/sqlite/writer_lock.h"
#include "proto/rpc.h"
#include "proto/status.h"

namespace whet {

absl::StatusOr<Store> DaemonStore(const std::string& address, const CredentialSources& sources) {
  WHET_RETURN_IF_ERROR(CheckAddress(address));
  WHET_ASSIGN_OR_RETURN(Credentials credentials, ReadCredentials(sources));
  return Store{.server = address, .credentials = std::move(credentials)};
}

absl::StatusOr<Store> LiveStore(const Store& store) {
  const std::string address = store.server.empty() ? WriterLock::Advertised(store.db) : "";
  return address.empty() ? store : DaemonStore(address, store.sources);
}

absl::Status MakeDefaultFolder(const Store& store) {
  if (!store.is_default) return absl::OkStatus();
  const std::filesystem::path folder = std::filesystem::path(store.db).parent_path();
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (!error) return absl::OkStatus();
  return BadInput("cannot make ", folder.string(), ": ", error.message(), "; give --db FILE");
}

absl::Status CheckNotDatabase(const std::string& output, const Store& store) {
  const auto resolved = [](const std::string& path) {
    std::error_code ignored;
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
  };
  if (!store.server.empty() || resolved(store.db) != resolved(output)) return absl::OkStatus();
  return BadInput("-o would overwrite the database ", store.db);
}

}  // namespace whet
