// What a session is apart from its runs: its model, its store, and the libraries that are current.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "client/session/builder.h"
#include "client/session/child.h"
#include "client/session/library.h"
#include "client/session/options.h"
#include "client/session/other_readings.h"
#include "client/session/source.h"
#include "client/session/store.h"
#include "client/session/tensor_info.h"

namespace whet::session {

// The libraries that a session runs. All have the same inputs and outputs.
struct Lineup {
  Reading reading;  // Of the first.
  // The first takes the sizes that the model declares. Any others are for sizes that it refuses.
  std::vector<std::shared_ptr<const Library>> libraries;
};

// Checks the options, and fills in `threads` and `program`.
Options Complete(Options options);

// Any number of threads may use one at once, also in the child of a fork.
class Engine {
 public:
  // `on_switch` is called after each later change of the lineup, on the thread that made it.
  Engine(const Source& source, const Options& options, const Observer& observer,
         std::function<void()> on_switch);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  const Options& options() const { return options_; }
  const Store& store() const { return store_; }
  const Json& declarations() const { return model_->declarations(); }
  const std::vector<TensorInfo>& inputs() const { return inputs_; }
  const std::vector<TensorInfo>& outputs() const { return outputs_; }

  std::shared_ptr<const Lineup> lineup() const;
  // Takes no lock. `lineup` must be kept alive by the caller.
  bool IsCurrent(const Lineup* lineup) const { return current_ == lineup; }
  // The lineup's first. A later one may have other symbols, since a run may untie axes.
  std::shared_ptr<const Library> library() const { return lineup()->libraries[0]; }

  // Calls `use` with `whet COMMAND MODEL --threads=N --dim=... STORE_FLAGS`, to add to and run.
  // MODEL is a private copy of what library() was built from, and lasts until `use` returns. Throws
  // kBadInput if the model's file has been overwritten in place since the session was made.
  void WithModel(const std::string& command, const std::function<void(ChildCommand)>& use,
                 const Observer& observer) const;

  // Switches to the library for the store's present records, and returns whether that is another
  // one. Runs go on meanwhile. If the records have not changed it costs one lookup, and if the
  // daemon does not answer it gives a note and changes nothing.
  bool Refresh(const Observer& observer);

  // Whether Accommodate is worth calling for inputs that the lineup refuses with `code`. It starts
  // no child and waits for nothing.
  bool MayAccommodate(std::span<const whet_tensor> inputs, int32_t code) const;
  // Changes the lineup so that it takes these inputs, and returns false if the model does not allow
  // them. It never waits for a daemon, whose records are taken up later. REQUIRES: MayAccommodate.
  bool Accommodate(std::span<const whet_tensor> inputs, int32_t code, const Observer& observer);

 private:
  Lineup FirstLineup(const Observer& observer) const;
  // The readings that might take the shapes, the most general first.
  std::vector<Reading> Candidates(const RunShapes& shapes, int32_t code) const;
  // Null unless it compiles, takes the inputs, and can stand in for library().
  std::shared_ptr<const Library> TryReading(const Reading& reading,
                                            std::span<const whet_tensor> inputs,
                                            const Observer& observer) const;
  void Switch(Lineup lineup);
  // REQUIRES: it is this thread's turn to switch.
  void RefreshInBackground();
  void StopRefreshing();

  const Options options_;
  const Store store_;
  const Cache cache_;
  const std::function<void()> on_switch_;
  std::optional<HeldModel> model_;
  std::optional<Builder> builder_;
  std::vector<TensorInfo> inputs_;
  std::vector<TensorInfo> outputs_;

  // The process in which some thread is preparing a switch, or 0.
  std::atomic<pid_t> switching_ = 0;
  std::atomic<const Lineup*> current_ = nullptr;
  // These two are guarded by a mutex that is held only for moments.
  std::shared_ptr<const Lineup> lineup_;
  std::set<Json> hopeless_;  // The axes of RunShapes::Fixed for which Accommodate has failed.

  std::unique_ptr<std::jthread> refresher_;
  pid_t refresher_process_ = 0;
};

}  // namespace whet::session
