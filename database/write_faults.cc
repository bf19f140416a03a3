#include "database/write_faults.h"

#include "proto/status.h"

namespace whet {

bool MayPass(const absl::Status& failure) {
  return absl::IsResourceExhausted(failure) || absl::IsAborted(failure) ||
         absl::IsPermissionDenied(failure);
}

// The row's pages reach the disk although it is deleted, and later rows use them.
absl::Status TryWriting(Database& database) {
  constexpr int64_t kBytes = 256 << 10;
  Sqlite& sqlite = database.sqlite();
  return sqlite.Transaction([&] {
    WHET_RETURN_IF_ERROR(sqlite.Run("INSERT INTO jobs VALUES (-1, 0, 1, randomblob(?))", {kBytes}));
    return sqlite.Run("DELETE FROM jobs WHERE id = -1");
  });
}

}  // namespace whet
