// Finds a model's library in the cache, or has `whet` compile it.
//
// An entry is keyed by all that a library depends on but the records. It lists, for each store that
// has been asked, the store's stamp at that time, a digest of its answer, and the library for that
// answer. It also keeps the question. So a load does the least of three things:
//
//   the stamp is the same    loads the library, and starts no child
//   the answer is the same   does so after a child has asked the store, without reading the model
//   otherwise                compiles, while others who want the entry wait
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "client/session/cache/cache.h"
#include "client/session/held_model.h"
#include "client/session/library.h"
#include "client/session/store.h"

namespace whet::session {

// One way to read a model.
struct Reading {
  Json axes = Json::array();  // As HeldModel::Stage takes them.
  std::vector<std::string> dims;
};

// Decides how long a daemon may take to answer.
enum class Occasion : uint8_t {
  kRun,      // It is not asked at all.
  kLoad,     // A second and a half, or a moment if it has just been too slow.
  kRefresh,  // As long as for a build.
};

// Any number of threads may use one at once. All that it is given must outlive it.
class Builder {
 public:
  Builder(const Cache& cache, const HeldModel& model, const Options& options, const Store& store)
      : cache_(cache), model_(model), options_(options), store_(store) {}

  // The library for the store's present records. That is `current`, if given, where it is the same
  // or the store does not answer. Throws kRefused if the model cannot be compiled.
  std::shared_ptr<const Library> Obtain(const Reading& reading, Occasion occasion,
                                        const std::shared_ptr<const Library>& current,
                                        const Observer& observer) const;

  // Whether the reading has been compiled before, from whatever records.
  bool HasCompiled(const Reading& reading) const;
  // Whether the importer accepts it, which takes far less than compiling.
  bool Imports(const Reading& reading, const Observer& observer) const;

  // As HeldModel::Stage, with the flags for the reading and the threads.
  ChildCommand Stage(Workspace& workspace, const std::string& command, const Reading& reading,
                     const Observer& observer) const;

 private:
  class Search;

  std::string KeyOf(const std::string& kind, const Reading& reading) const;

  const Cache& cache_;
  const HeldModel& model_;
  const Options& options_;
  const Store& store_;
};

}  // namespace whet::session
