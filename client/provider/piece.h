#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "client/provider/api.h"
#include "client/session/session.h"

namespace whet::provider {

// By name, the inputs of a piece that the runtime's graph lacks. Each is an empty tensor of the
// shape [0, N], where N is the element of the named list at the position.
using SizeInputs = std::map<std::string, std::pair<std::string, size_t>>;

// Some nodes of the runtime's graph, compiled, which the runtime calls as one fused node.
class Piece {
 public:
  Piece(const session::Source& source, SizeInputs size_inputs, const session::Options& options,
        const session::Observer& observer);

  // Finds its inputs and outputs among the node's, by name. Needed once, before Run.
  void Bind(Ort::ConstNode fused);

  // Any number of threads may call it at once.
  void Run(OrtKernelContext* kernel);

  session::Session& session() { return session_; }
  std::chrono::nanoseconds time_in_runs() const { return std::chrono::nanoseconds(run_ns_); }

 private:
  session::Session session_;
  const SizeInputs size_inputs_;
  // The places in the fused node, in the session's order.
  std::vector<size_t> inputs_;
  std::vector<size_t> outputs_;
  std::vector<std::optional<size_t>> positions_;  // For each input, as in `size_inputs_`.
  std::atomic<int64_t> run_ns_ = 0;
  // With inputs of up to so many bytes, a run ends before other threads could help.
  std::atomic<int64_t> brief_bytes_ = -1;
};

// For Options::borrow_threads: lends the intra-op threads of the session that is running the piece.
void BorrowRuntimeThreads(void (*task)(void*, size_t), void* argument, size_t count) noexcept;

}  // namespace whet::provider
