// Putting a snapshot in its place, whole or not at all.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/artifact/draft_file.h"

namespace whet {

// Where `destination` is a link, the draft is for the file that it leads to.
absl::StatusOr<std::unique_ptr<DraftFile>> DraftSnapshot(const std::string& destination);

// Fails as CheckReplaceable does, and lets no writer start on the destination meanwhile.
absl::Status PutSnapshotInPlace(const DraftFile& draft);

// Fails if `path` is neither empty nor a Whet database, is one that has a writer or a log, or is a
// part of one.
absl::Status CheckReplaceable(const std::string& path);

}  // namespace whet
