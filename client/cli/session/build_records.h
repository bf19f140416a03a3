// How a session's child asks for records: briefly, and without failing if there is no answer.
#pragma once

#include <cstdint>
#include <string>

#include "client/cli/flags.h"
#include "client/cli/output.h"

namespace whet {

struct RecordFlags {
  StoreFlags store;            // With neither `db` nor `server` there are no records.
  int64_t patience_ms = 1000;  // How long a daemon has to connect and answer.
};
void AddRecordFlags(Command& command, RecordFlags& flags);

struct StoreAnswer {
  v1::LookupResponse records;
  absl::Status silence;  // Why the store gave none.
};
// Fails only if the flags are wrong, or credentials cannot be read.
absl::StatusOr<StoreAnswer> AskStore(const RecordFlags& flags, const v1::LookupRequest& request);

// `records` is a digest of them. If there was no answer, `silence` says why, and `late` whether the
// time ran out.
Json AnswerJson(const StoreAnswer& answer);

}  // namespace whet
