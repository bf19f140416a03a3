#include "database/reader_pool.h"

#include <utility>

#include "proto/status.h"

namespace whet {
namespace {

constexpr size_t kMostIdleReaders = 8;

}  // namespace

absl::StatusOr<std::unique_ptr<ReaderPool>> ReaderPool::Open(const std::string& path,
                                                             Stemmer stem) {
  std::unique_ptr<ReaderPool> pool(new ReaderPool(path, stem));
  WHET_ASSIGN_OR_RETURN(DatabaseReader first, DatabaseReader::Open(path, stem));
  const absl::MutexLock lock(&pool->mutex_);
  pool->idle_.push_back(std::move(first));
  return pool;
}

absl::StatusOr<DatabaseReader> ReaderPool::Take() {
  absl::ReleasableMutexLock lock(&mutex_);
  if (idle_.empty()) {
    lock.Release();
    return DatabaseReader::Open(path_, stem_);
  }
  DatabaseReader reader = std::move(idle_.back());
  idle_.pop_back();
  return reader;
}

absl::StatusOr<v1::LookupResponse> ReaderPool::Lookup(const v1::LookupRequest& request) {
  WHET_ASSIGN_OR_RETURN(DatabaseReader reader, Take());
  absl::StatusOr<v1::LookupResponse> response = reader.Lookup(request);
  const absl::MutexLock lock(&mutex_);
  if (idle_.size() < kMostIdleReaders) idle_.push_back(std::move(reader));
  return response;
}

}  // namespace whet
