// What a session is apart from its runs: its model, its store, and the libraries that are current.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "client/session/child.h"
#include "client/session/library.h"
#include "client/session/options.h"
#include "client/session/source.h"
#include "client/session/store.h"

namespace whet::session {

// Any number of threads may use one at once, also in the child of a fork.
class Engine {
 public:
  Engine(const Source& source, Options options, const Observer& observer);
  ~Engine();

  // With `threads` and `program` filled in.
  const Options& options() const;
  const Store& store() const;

  // The library that takes all sizes. It lasts as long as the pointer. A later one may have other
  // symbols, since axes of one name are untied when a run needs it.
  std::shared_ptr<const Library> library() const;

  // Calls `use` with `whet COMMAND MODEL --threads=N --dim=... STORE_FLAGS`, to add to and run.
  // MODEL is a private copy of what library() was built from, and lasts until `use` returns. Throws
  // kBadInput if the model's file has been overwritten in place since the session was made.
  void WithModel(const std::string& command, const std::function<void(ChildCommand)>& use,
                 const Observer& observer) const;

  // Switches to the library for the store's present records, and returns whether that is another
  // one. Runs go on meanwhile. If the records have not changed it costs one lookup, and if the
  // daemon does not answer it gives a note and changes nothing.
  bool Refresh(const Observer& observer);
};

}  // namespace whet::session
