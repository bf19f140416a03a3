// What the cache knows about one reading of one model, on one kind of machine.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/session/cache/cache.h"

namespace whet::session {

// A file of the cache, and what it must hash to.
struct Checked {
  std::string name;
  std::string digest;

  friend bool operator==(const Checked&, const Checked&) = default;
};

// What a store answered when it was last asked, and the library for that.
struct Build {
  std::string store;    // A digest of Store::Name, or empty for no store.
  std::string stamp;    // From before it was asked. Empty if it had none.
  std::string records;  // A digest of the answer.
  Checked library;
  int64_t workloads = 0;
  int64_t tuned_workloads = 0;

  friend bool operator==(const Build&, const Build&) = default;
};

struct Entry {
  // From all folders together.
  static Entry Read(const Cache& cache, const std::string& key);

  // Writes this entry's refusal, request and builds over those that the folder has for the same
  // stores, and removes the libraries that are no longer listed.
  // REQUIRES: the caller holds the key's lock.
  void MergeInto(const Cache& cache, const Folder& folder, const std::string& key) const;

  std::string refusal;        // If not empty, why the model cannot be compiled.
  Checked request;            // What to ask a store.
  std::vector<Build> builds;  // The newest first.

  friend bool operator==(const Entry&, const Entry&) = default;
};

}  // namespace whet::session
