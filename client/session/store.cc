#include "client/session/store.h"

#include <sys/stat.h>

#include <ctime>

#include "client/session/cache/files.h"

namespace whet::session {
namespace {

namespace fs = std::filesystem;

// A commit is written to the log, synced, and only then shown to readers, which changes no file's
// time. A log that is younger than this may hold a commit that a reader would still miss.
constexpr int64_t kCommitSeconds = 2;

fs::path Absolute(const fs::path& path) {
  std::error_code error;
  fs::path absolute = fs::absolute(path, error);
  if (!error) return absolute;
  throw Error(Error::Kind::kBadInput, "cannot find " + path.string() + ": " + error.message());
}

std::string TimeText(const timespec& time) {
  return " " + std::to_string(time.tv_sec) + "." + std::to_string(time.tv_nsec);
}

}  // namespace

Store Store::Choose(const Options& options) {
  Store store = {.db = options.db, .server = options.server};
  if (!store.db.empty() && !store.server.empty()) {
    throw Error(Error::Kind::kBadInput, "give db or server, not both");
  }
  if (store.db.empty() && store.server.empty()) {
    store = {.db = Environment("WHET_DB"), .server = Environment("WHET_SERVER")};
  }
  if (!store.db.empty() && !store.server.empty()) {
    throw Error(Error::Kind::kBadInput,
                "WHET_DB and WHET_SERVER are both set: unset one, or give db or server");
  }
  if (store.db.empty() && store.server.empty()) {
    fs::path folder = Environment("XDG_DATA_HOME");
    const fs::path home = Environment("HOME");
    if (folder.empty() && !home.empty()) folder = home / ".local/share";
    if (!folder.empty()) store = {.db = folder / "whet/records.db", .is_default = true};
  }
  if (!store.db.empty()) store.db = Absolute(store.db);

  if (const std::string ca = Environment("WHET_CA"); !ca.empty()) {
    store.credential_flags.push_back("--ca=" + (ca == "none" ? ca : Absolute(ca).string()));
  }
  if (const std::string file = Environment("WHET_TOKEN_FILE"); !file.empty()) {
    store.credential_flags.push_back("--token-file=" + Absolute(file).string());
  }
  return store;
}

std::vector<std::string> Store::Flags() const {
  if (Name().empty()) return {};
  std::vector<std::string> flags = credential_flags;
  flags.push_back(Name());
  return flags;
}

void Store::PrepareForWriting() const {
  if (Name().empty()) {
    throw Error(Error::Kind::kBadInput,
                "records have no place, since neither HOME nor XDG_DATA_HOME is set: give db");
  }
  std::error_code error;
  if (is_default) fs::create_directories(db.parent_path(), error);
  if (!error) return;
  throw Error(Error::Kind::kBadInput,
              "cannot make " + db.parent_path().string() + ": " + error.message() + "; give db");
}

std::string Store::Name() const {
  if (!server.empty()) return "--server=" + server;
  return db.empty() ? "" : "--db=" + db.string();
}

// The file is not opened, since closing it would drop the locks of a host that uses SQLite on it.
std::optional<std::string> Store::Stamp() const {
  if (!server.empty()) return std::nullopt;
  struct stat info{};
  if (stat(db.c_str(), &info) != 0) {
    if (errno == ENOENT || is_default) return kEmpty;
    return std::nullopt;
  }
  std::string stamp = std::to_string(info.st_ino) + " " + std::to_string(info.st_size) +
                      TimeText(info.st_mtim) + TimeText(info.st_ctim);
  // SQLite keeps its logs beside the file that a link leads to. A reader may leave an empty one.
  std::error_code ignored;
  const std::string file = fs::canonical(db, ignored);
  for (const char* suffix : {"-wal", "-journal"}) {
    if (stat((file + suffix).c_str(), &info) != 0 || info.st_size == 0) continue;
    if (std::abs(std::time(nullptr) - info.st_mtim.tv_sec) <= kCommitSeconds) return std::nullopt;
    stamp += suffix + std::to_string(info.st_size) + TimeText(info.st_mtim);
  }
  return stamp;
}

}  // namespace whet::session
