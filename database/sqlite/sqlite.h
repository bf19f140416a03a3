// SQLite with statuses, typed parameters and cached statements.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <ostream>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"

struct sqlite3;
struct sqlite3_stmt;

namespace whet {

// One connection, for one thread at a time. Every error names the file; one that is the file's own
// fault is InvalidArgument, and lack of space is ResourceExhausted.
class Sqlite {
 public:
  enum class Mode : uint8_t {
    kWrite,      // Creates the file if need be.
    kRead,       // Takes SQLite's locks.
    kImmutable,  // Reads without locks, trusting that nobody writes.
  };
  struct Blob {
    std::string_view bytes;
  };
  using Value = std::variant<int64_t, double, std::string_view, Blob>;
  using Values = std::initializer_list<Value>;

  class Row {
   public:
    explicit Row(sqlite3_stmt* statement) : statement_(statement) {}
    int64_t Integer(int column) const;
    double Real(int column) const;
    std::string Text(int column) const;  // Also of a blob.

   private:
    friend class Sqlite;
    sqlite3_stmt* statement_;
  };

  static absl::StatusOr<std::unique_ptr<Sqlite>> Open(const std::string& path, Mode mode);
  // An empty database that only this connection sees, in memory until it grows large. Errors call
  // it `name`.
  static absl::StatusOr<std::unique_ptr<Sqlite>> OpenPrivate(const std::string& name);
  // The same, but it never touches a disk.
  static absl::StatusOr<std::unique_ptr<Sqlite>> OpenInMemory(const std::string& name);
  Sqlite(const Sqlite&) = delete;
  Sqlite& operator=(const Sqlite&) = delete;
  ~Sqlite();

  const std::string& path() const { return path_; }

  // Runs one statement. `visit` sees each row, and must not run the same statement.
  absl::Status Run(const std::string& sql, Values values = {},
                   const std::function<void(const Row&)>& visit = nullptr);
  // The same, up to the first row that `visit` fails on.
  absl::Status ForEach(const std::string& sql, Values values,
                       const std::function<absl::Status(const Row&)>& visit);
  // Runs an INSERT, and returns the new row's id.
  absl::StatusOr<int64_t> Insert(const std::string& sql, Values values);
  // The same, with `values` followed by the columns of a row from another connection, from `first`.
  absl::StatusOr<int64_t> Insert(const std::string& sql, Values values, const Row& row, int first);
  // The first column of the last row; 0 if there is none.
  absl::StatusOr<int64_t> Integer(const std::string& sql, Values values = {});
  // The first column of every row.
  absl::StatusOr<std::vector<int64_t>> Integers(const std::string& sql, Values values = {});
  // Runs any number of statements.
  absl::Status Script(const std::string& sql);
  // All that `body` does happens, or none of it, and it reads from one snapshot. Inside another
  // transaction it becomes part of that, whose body must pass on any failure.
  absl::Status Transaction(const std::function<absl::Status()>& body);

  // Replaces the contents of `copy` with those of this database.
  absl::Status CopyTo(Sqlite& copy);
  // Writes a compact copy with no log to `path`, which must be empty or absent.
  absl::Status WriteTo(const std::string& path);
  // Writes the bytes of a copy with no log, which it makes in memory and so needs no room on a
  // disk. Fails with OutOfRange at 2 GiB or more. The caller checks the stream.
  absl::Status WriteTo(std::ostream& out);

 private:
  Sqlite(std::string path, Mode mode) : path_(std::move(path)), mode_(mode) {}
  static absl::StatusOr<std::unique_ptr<Sqlite>> Connect(const std::string& name, Mode mode,
                                                         const std::string& uri);
  absl::Status Execute(const std::string& sql, Values values, const Row* more, int first,
                       const std::function<absl::Status(const Row&)>& visit);
  absl::Status LastError() const;

  std::string path_;
  Mode mode_;
  sqlite3* connection_ = nullptr;
  std::map<std::string, sqlite3_stmt*> statements_;
};

}  // namespace whet
