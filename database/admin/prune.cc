#include "database/admin/prune.h"

#include <algorithm>
#include <vector>

#include "database/earlier_plans.h"
#include "proto/status.h"

namespace whet {
namespace {

// Few enough for the log to stay small, since the disk may be nearly full.
constexpr int64_t kRoundsInABatch = 200;

struct RoundKind {
  const char* rounds;
  const char* trials;
  const char* is_kept;       // An SQL condition on the trial `t`.
  const char* is_tombstone;  // One on the round `r`, which is kept although it has no trials.
  const char* details;       // A table of rows that belong to a trial; null if there is none.
};

constexpr RoundKind kRoundKinds[] = {
    {"rounds", "trials",
     "outcome = 'WRONG_RESULT' OR EXISTS (SELECT 1 FROM confirmed WHERE trial = t.id) "
     "OR EXISTS (SELECT 1 FROM refuted WHERE trial = t.id)",
     "FALSE", nullptr},
    {"plan_rounds", "plan_trials", "EXISTS (SELECT 1 FROM plans WHERE trial = t.id)",
     kIsPlanTombstone, "plan_records"}};

absl::StatusOr<int64_t> FileBytes(Sqlite& sqlite) {
  return sqlite.Integer("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size");
}

// Prunes one batch of rounds, as EditInBatches asks.
absl::Status PruneSome(Sqlite& sqlite, const RoundKind& kind, absl::Time cutoff, int64_t& last,
                       v1::PruneResponse& counts) {
  std::vector<int64_t> prunable;
  WHET_RETURN_IF_ERROR(
      sqlite.Run(Cat("SELECT id, unix_ms <= ? AND NOT (", kind.is_tombstone,
                     ") "
                     "AND NOT EXISTS (SELECT 1 FROM jobs WHERE id = job AND NOT ended) "
                     "AND NOT EXISTS (SELECT 1 FROM ",
                     kind.trials, " AS t WHERE round = r.id AND (", kind.is_kept, ")) FROM ",
                     kind.rounds, " AS r WHERE id > ? ORDER BY id LIMIT ?"),
                 {absl::ToUnixMillis(cutoff), last, kRoundsInABatch}, [&](const Sqlite::Row& row) {
                   last = row.Integer(0);
                   if (row.Integer(1) != 0) prunable.push_back(last);
                 }));
  if (prunable.empty()) return absl::OkStatus();
  WHET_ASSIGN_OR_RETURN(const int64_t before, FileBytes(sqlite));
  for (const int64_t round : prunable) {
    if (kind.details != nullptr) {
      WHET_RETURN_IF_ERROR(
          sqlite.Run(Cat("DELETE FROM ", kind.details, " WHERE trial IN (SELECT id FROM ",
                         kind.trials, " WHERE round = ?)"),
                     {round}));
    }
    WHET_RETURN_IF_ERROR(
        sqlite.Run(Cat("DELETE FROM ", kind.trials, " WHERE round = ? RETURNING id"), {round},
                   [&](const Sqlite::Row&) { counts.set_trials(counts.trials() + 1); }));
    WHET_RETURN_IF_ERROR(sqlite.Run(Cat("DELETE FROM ", kind.rounds, " WHERE id = ?"), {round}));
  }
  WHET_RETURN_IF_ERROR(sqlite.Script("PRAGMA incremental_vacuum"));
  WHET_ASSIGN_OR_RETURN(const int64_t after, FileBytes(sqlite));
  counts.set_freed_bytes(counts.freed_bytes() + std::max<int64_t>(before - after, 0));
  return absl::OkStatus();
}

// SQLite reuses the ids of deleted last rows, and a new round must still come after `model_round`.
absl::Status ClampModelRounds(Sqlite& sqlite) {
  return sqlite.Run(
      "WITH last (id) AS (SELECT ifnull(max(id), 0) FROM rounds) "
      "UPDATE points SET model_round = last.id FROM last WHERE model_round > last.id");
}

// The file shrinks when the log is written back. If a reader is in the way, that happens later.
absl::Status CheckpointLog(Database& database) {
  Sqlite& sqlite = database.sqlite();
  WHET_ASSIGN_OR_RETURN(const int64_t timeout_ms, sqlite.Integer("PRAGMA busy_timeout"));
  absl::Status status = sqlite.Script("PRAGMA busy_timeout = 200; PRAGMA wal_checkpoint(TRUNCATE)");
  WHET_RETURN_IF_ERROR(sqlite.Script(Cat("PRAGMA busy_timeout = ", timeout_ms)));
  return status;
}

}  // namespace

absl::StatusOr<v1::PruneResponse> PruneDatabase(absl::Time cutoff, const Editor& editor) {
  v1::PruneResponse counts;
  for (const RoundKind& kind : kRoundKinds) {
    WHET_RETURN_IF_ERROR(EditInBatches(editor, [&](Sqlite& sqlite, int64_t& last) {
      return PruneSome(sqlite, kind, cutoff, last, counts);
    }));
  }
  WHET_RETURN_IF_ERROR(EditInTransaction(editor, ClampModelRounds));
  WHET_RETURN_IF_ERROR(editor(CheckpointLog));
  return counts;
}

}  // namespace whet
