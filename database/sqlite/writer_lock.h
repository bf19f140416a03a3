// The right to write one database, which one process has at a time.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace whet {

// A lock on the file DATABASE-lock. The system releases it when its holder dies.
class WriterLock {
 public:
  // Does not wait: fails with AlreadyExists while the lock is held.
  static absl::StatusOr<std::unique_ptr<WriterLock>> Take(const std::string& database);
  WriterLock(const WriterLock&) = delete;
  WriterLock& operator=(const WriterLock&) = delete;
  ~WriterLock();

  // Tells those who find the lock held where the database is served.
  void Advertise(const std::string& address) const;
  // What the present holder advertised; empty if nothing.
  static std::string Advertised(const std::string& database);

 private:
  WriterLock(std::string path, int file) : path_(std::move(path)), file_(file) {}

  std::string path_;
  int file_;
};

}  // namespace whet
