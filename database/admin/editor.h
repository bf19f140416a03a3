#pragma once

#include <functional>

#include "absl/status/status.h"
#include "database/database.h"

namespace whet {

// Lends a database's writer to the function that it is given. Long work borrows it many times, each
// time briefly, so that a daemon goes on storing trials.
using Editor = std::function<absl::Status(const std::function<absl::Status(Database&)>&)>;

// Runs `edit` as one transaction.
inline absl::Status EditAtOnce(const Editor& editor,
                               const std::function<absl::Status(Sqlite&)>& edit) {
  return editor([&](Database& database) {
    return database.sqlite().Transaction([&] { return edit(database.sqlite()); });
  });
}

}  // namespace whet
