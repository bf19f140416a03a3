// An ONNX model that is ready to run: compiled through the cache, loaded, and tunable for the sizes
// that it has been given.
//
//   Session session(path, {.threads = 2});
//   Call call = session.Begin(inputs);
//   for (whet_tensor& output : call.outputs()) output.data = Allocate(output);
//   call.Run();
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/session/error.h"
#include "client/session/options.h"
#include "client/session/source.h"
#include "client/session/tensor_info.h"
#include "compiler/runtime/interface.h"

namespace whet::session {

class Call;
class Slot;

// Any number of threads may use one at once. In the child of a fork it runs on the calling thread
// alone.
class Session {
 public:
  // Takes the library from the cache, or else waits for `whet` to compile it.
  Session(const Source& source, const Options& options, const Observer& observer = {});
  ~Session();

  // In the order of the file. Begin and Call take tensors in this order.
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  // What the file declares, as JSON, in ONNX Runtime's terms. `inputs`, `outputs` and
  // `overridable_initializers` list a `name`, a `type` and a `shape` of numbers, names and nulls.
  // `metadata` has the attributes of its ModelMetadata. `initializers` lists the names of all of
  // them, and `data_files` the locations of external data.
  const std::string& declarations() const;
  // What the library that is current was built from, as JSON: `library` (its path in the cache),
  // `target`, `threads`, `workloads`, `tuned_workloads`, and `cached` (no compile was needed).
  // Under `tune_misses` is what that option last did, if anything.
  std::string Describe() const;

  // Checks the inputs and works out the outputs' shapes. Once a context exists and has seen these
  // shapes, neither this nor the Call allocates or makes a system call.
  //
  // Shapes that ONNX Runtime takes may need another library, as when axes of one name differ. The
  // first run with such shapes waits for it as the constructor does.
  Call Begin(std::span<const whet_tensor> inputs);
  Call Begin(std::span<const whet_tensor> inputs, const Observer& observer);
  // Returns nothing where Begin would wait.
  std::optional<Call> TryBegin(std::span<const whet_tensor> inputs);

  // Tunes for the sizes seen so far, weighted by the time that they took, and switches to the
  // result. Runs go on meanwhile. An interruption ends the search early and keeps what it found.
  // Returns what `whet tune --json` prints.
  std::string Tune(std::chrono::duration<double> time, const Observer& observer = {});

 private:
  friend class Call;
  class Impl;
  std::unique_ptr<Impl> impl_;
};

// One run, for one thread. It holds the library that was current when it began, and one of its
// contexts. The session and the inputs' memory must outlive it.
class Call {
 public:
  Call(Call&&) noexcept;
  Call& operator=(Call&&) = delete;
  ~Call();

  // Each has its type, shape and bytes, and needs `data` before Run. Those that are `sized_by_run`
  // keep null `data`, and get their shape and bytes from Run.
  std::span<whet_tensor> outputs();
  void Run();
  // After Run, copies an output that is `sized_by_run` to `data`, which has room for its bytes.
  void Fetch(size_t output, void* data);

 private:
  friend class Session;
  explicit Call(Session::Impl& session);

  Session::Impl& session_;
  Slot* slot_;
};

// What `whet COMMAND MODEL` prints for the model. The answer is cached by the model's content, so
// it must depend on nothing else.
std::string CachedAnswer(const Source& source, const std::string& command, const Options& options,
                         const Observer& observer = {});

}  // namespace whet::session
