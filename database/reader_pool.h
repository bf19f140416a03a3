#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "database/reader.h"

namespace whet {

// Lookups in one file from any number of threads, none of which waits for another.
class ReaderPool {
 public:
  // Fails as DatabaseReader::Open does.
  static absl::StatusOr<std::unique_ptr<ReaderPool>> Open(const std::string& path, Stemmer stem);

  absl::StatusOr<v1::LookupResponse> Lookup(const v1::LookupRequest& request);

 private:
  ReaderPool(std::string path, Stemmer stem) : path_(std::move(path)), stem_(stem) {}
  absl::StatusOr<DatabaseReader> Take();

  const std::string path_;
  const Stemmer stem_;
  absl::Mutex mutex_;  // It is never held during a lookup, and no other is taken under it.
  std::vector<DatabaseReader> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace whet
