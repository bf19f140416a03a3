#pragma once

#include <functional>

#include "database/database.h"
#include "proto/status.h"

namespace whet {

// Calls the function that it is given as the database's only writer. Long work is split into many
// short calls, so that a daemon goes on storing trials between them.
using Editor = std::function<absl::Status(const std::function<absl::Status(Database&)>&)>;

// Runs `edit` as one transaction.
inline absl::Status EditInTransaction(const Editor& editor,
                                      const std::function<absl::Status(Sqlite&)>& edit) {
  return editor([&](Database& database) {
    return database.sqlite().Transaction([&] { return edit(database.sqlite()); });
  });
}

// Calls `edit`, each time in a transaction of its own, until it leaves `last` unchanged. Each call
// handles some rows with ids after `last`, which starts at 0, and advances it.
inline absl::Status EditInBatches(const Editor& editor,
                                  const std::function<absl::Status(Sqlite&, int64_t& last)>& edit) {
  for (int64_t last = 0, before = -1; last != before;) {
    before = last;
    WHET_RETURN_IF_ERROR(
        EditInTransaction(editor, [&](Sqlite& sqlite) { return edit(sqlite, last); }));
  }
  return absl::OkStatus();
}

}  // namespace whet
