#include "database/sqlite/sqlite.h"

#include <sqlite3.h>

#include <cerrno>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_replace.h"
#include "database/sqlite/errors.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr int kBusyTimeoutMs = 10'000;
constexpr int kLongestRowBytes = 64 << 20;

// Writes to such a file succeed, and are lost with it.
bool HasMoved(sqlite3* connection) {
  int moved = 0;
  const char* file = sqlite3_db_filename(connection, "main");
  if (file != nullptr && *file != '\0') {
    sqlite3_file_control(connection, "main", SQLITE_FCNTL_HAS_MOVED, &moved);
  }
  return moved != 0;
}

int Bind(sqlite3_stmt* statement, int position, const Sqlite::Value& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    return sqlite3_bind_int64(statement, position, *integer);
  }
  if (const auto* real = std::get_if<double>(&value)) {
    return sqlite3_bind_double(statement, position, *real);
  }
  // A null pointer would bind NULL.
  const auto data = [](std::string_view bytes) { return bytes.empty() ? "" : bytes.data(); };
  if (const auto* text = std::get_if<std::string_view>(&value)) {
    return sqlite3_bind_text64(statement, position, data(*text), text->size(), SQLITE_STATIC,
                               SQLITE_UTF8);
  }
  const std::string_view bytes = std::get<Sqlite::Blob>(value).bytes;
  return sqlite3_bind_blob64(statement, position, data(bytes), bytes.size(), SQLITE_STATIC);
}

// As an absolute URI, no file name has a special meaning to SQLite.
std::string FileUri(const std::string& path) {
  std::error_code ignored;
  return Cat("file://", absl::StrReplaceAll(std::filesystem::absolute(path, ignored).string(),
                                            {{"%", "%25"}, {"?", "%3F"}, {"#", "%23"}}));
}

}  // namespace

int64_t Sqlite::Row::Integer(int column) const { return sqlite3_column_int64(statement_, column); }

double Sqlite::Row::Real(int column) const { return sqlite3_column_double(statement_, column); }

std::string Sqlite::Row::Text(int column) const {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return bytes == nullptr ? "" : std::string(bytes, sqlite3_column_bytes(statement_, column));
}

absl::StatusOr<std::unique_ptr<Sqlite>> Sqlite::Open(const std::string& path, Mode mode) {
  return Connect(path, mode, Cat(FileUri(path), mode == Mode::kImmutable ? "?immutable=1" : ""));
}

absl::StatusOr<std::unique_ptr<Sqlite>> Sqlite::OpenPrivate(const std::string& name) {
  return Connect(name, Mode::kWrite, "");
}

absl::StatusOr<std::unique_ptr<Sqlite>> Sqlite::OpenInMemory(const std::string& name) {
  return Connect(name, Mode::kWrite, ":memory:");
}

absl::StatusOr<std::unique_ptr<Sqlite>> Sqlite::Connect(const std::string& name, Mode mode,
                                                        const std::string& uri) {
  std::unique_ptr<Sqlite> sqlite(new Sqlite(name, mode));
  sqlite3*& connection = sqlite->connection_;
  const int access =
      mode == Mode::kWrite ? SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE : SQLITE_OPEN_READONLY;
  errno = 0;
  if (sqlite3_open_v2(uri.c_str(), &connection, access | SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX,
                      nullptr) != SQLITE_OK) {
    return sqlite->LastError();
  }
  sqlite3_busy_timeout(connection, kBusyTimeoutMs);
  // The file is not trusted. These are SQLite's own precautions for that case.
  sqlite3_db_config(connection, SQLITE_DBCONFIG_DEFENSIVE, 1, nullptr);
  sqlite3_db_config(connection, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, nullptr);
  sqlite3_limit(connection, SQLITE_LIMIT_LENGTH, kLongestRowBytes);
  return sqlite;
}

Sqlite::~Sqlite() {
  for (const auto& [sql, statement] : statements_) sqlite3_finalize(statement);
  sqlite3_close(connection_);
}

absl::Status Sqlite::LastError() const {
  const int code = sqlite3_errcode(connection_);
  const char* message = sqlite3_errmsg(connection_);
  // SQLite reports FULL only for a write that meets ENOSPC, and does not always keep errno.
  if (code == SQLITE_FULL ||
      ((code == SQLITE_IOERR || code == SQLITE_CANTOPEN) && IsNoSpace(errno))) {
    return absl::ResourceExhaustedError(Cat(path_, ": the disk is full"));
  }
  switch (code) {
    case SQLITE_NOTADB:
      return BadInput(path_, " is not a Whet database");
    case SQLITE_CORRUPT:
      return Damaged(path_, message);
    case SQLITE_TOOBIG:
      return BadInput(path_, ": ", message);
    case SQLITE_IOERR:
    case SQLITE_BUSY:
    case SQLITE_NOMEM:
    case SQLITE_PROTOCOL:
      return absl::AbortedError(Cat(path_, ": ", message));
    case SQLITE_CANTOPEN:
    case SQLITE_READONLY:
      return absl::PermissionDeniedError(Cat(path_, ": ", message));
    default:
      return absl::InternalError(Cat(path_, ": ", message));
  }
}

absl::Status Sqlite::Execute(const std::string& sql, Values values, const Row* more, int first,
                             const std::function<absl::Status(const Row&)>& visit) {
  errno = 0;
  sqlite3_stmt*& statement = statements_[sql];
  if (statement == nullptr &&
      sqlite3_prepare_v2(connection_, sql.c_str(), -1, &statement, nullptr) != SQLITE_OK) {
    return LastError();
  }
  const absl::Cleanup reset = [statement] {
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
  };
  int position = 0;
  for (const Value& value : values) {
    if (Bind(statement, ++position, value) != SQLITE_OK) return LastError();
  }
  for (int i = first; more != nullptr && i < sqlite3_column_count(more->statement_); ++i) {
    const sqlite3_value* value = sqlite3_column_value(more->statement_, i);
    if (sqlite3_bind_value(statement, ++position, value) != SQLITE_OK) return LastError();
  }
  int result = SQLITE_ROW;
  while ((result = sqlite3_step(statement)) == SQLITE_ROW) {
    if (visit) WHET_RETURN_IF_ERROR(visit(Row(statement)));
  }
  return result == SQLITE_DONE ? absl::OkStatus() : LastError();
}

absl::Status Sqlite::Run(const std::string& sql, Values values,
                         const std::function<void(const Row&)>& visit) {
  return ForEach(sql, values, [&](const Row& row) {
    if (visit) visit(row);
    return absl::OkStatus();
  });
}

absl::Status Sqlite::ForEach(const std::string& sql, Values values,
                             const std::function<absl::Status(const Row&)>& visit) {
  return Execute(sql, values, nullptr, 0, visit);
}

absl::StatusOr<int64_t> Sqlite::Insert(const std::string& sql, Values values) {
  WHET_RETURN_IF_ERROR(Execute(sql, values, nullptr, 0, nullptr));
  return sqlite3_last_insert_rowid(connection_);
}

absl::StatusOr<int64_t> Sqlite::Insert(const std::string& sql, Values values, const Row& row,
                                       int first) {
  WHET_RETURN_IF_ERROR(Execute(sql, values, &row, first, nullptr));
  return sqlite3_last_insert_rowid(connection_);
}

absl::StatusOr<int64_t> Sqlite::Integer(const std::string& sql, Values values) {
  int64_t result = 0;
  WHET_RETURN_IF_ERROR(Run(sql, values, [&](const Row& row) { result = row.Integer(0); }));
  return result;
}

absl::StatusOr<std::vector<int64_t>> Sqlite::Integers(const std::string& sql, Values values) {
  std::vector<int64_t> all;
  WHET_RETURN_IF_ERROR(Run(sql, values, [&](const Row& row) { all.push_back(row.Integer(0)); }));
  return all;
}

absl::Status Sqlite::Script(const std::string& sql) {
  errno = 0;
  const bool done = sqlite3_exec(connection_, sql.c_str(), nullptr, nullptr, nullptr) == SQLITE_OK;
  return done ? absl::OkStatus() : LastError();
}

absl::Status Sqlite::Transaction(const std::function<absl::Status()>& body) {
  if (sqlite3_get_autocommit(connection_) == 0) return body();
  if (mode_ == Mode::kWrite && HasMoved(connection_)) {
    return absl::AbortedError(Cat(path_, ": the file was deleted, moved or replaced while in use"));
  }
  WHET_RETURN_IF_ERROR(Run(mode_ == Mode::kWrite ? "BEGIN IMMEDIATE" : "BEGIN"));
  absl::Status status = body();
  if (status.ok()) status = Run("COMMIT");
  // Some failures roll back by themselves, and this then fails too.
  if (!status.ok()) Run("ROLLBACK").IgnoreError();
  return status;
}

absl::Status Sqlite::CopyTo(Sqlite& copy) {
  errno = 0;
  sqlite3_backup* backup = sqlite3_backup_init(copy.connection_, "main", connection_, "main");
  if (backup == nullptr) return copy.LastError();
  const int result = sqlite3_backup_step(backup, -1);
  if (sqlite3_backup_finish(backup) != SQLITE_OK) return copy.LastError();
  return result == SQLITE_DONE ? absl::OkStatus() : absl::UnavailableError(Cat(path_, " is busy"));
}

absl::Status Sqlite::WriteTo(const std::string& path) {
  return Run("VACUUM INTO ?", {FileUri(path)});
}

absl::Status Sqlite::WriteTo(std::ostream& out) {
  // The memdb VFS keeps a database in one allocation, which SQLite limits to just under 2 GiB.
  WHET_ASSIGN_OR_RETURN(const auto copy, Connect(path_, Mode::kWrite, "file:copy?vfs=memdb"));
  sqlite3_int64 size = (sqlite3_int64{2} << 30) - (1 << 20);
  sqlite3_file_control(copy->connection_, "main", SQLITE_FCNTL_SIZE_LIMIT, &size);
  const absl::Status copied = CopyTo(*copy);
  if (absl::IsResourceExhausted(copied)) {
    return absl::OutOfRangeError(Cat(path_, " is too large to be copied in memory"));
  }
  WHET_RETURN_IF_ERROR(copied);
  unsigned char* bytes =
      sqlite3_serialize(copy->connection_, "main", &size, SQLITE_SERIALIZE_NOCOPY);
  if (bytes == nullptr) return absl::InternalError(Cat(path_, ": its copy cannot be read"));
  // These bytes of the header are the write and read versions, which are 2 in WAL mode.
  bytes[18] = bytes[19] = 1;
  out.write(reinterpret_cast<const char*>(bytes), size);
  return absl::OkStatus();
}

}  // namespace whet
