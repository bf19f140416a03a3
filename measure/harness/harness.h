#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "compiler/codegen/jit.h"
#include "compiler/runtime/pool.h"
#include "measure/harness/callable.h"
#include "measure/harness/guarded_buffer.h"
#include "measure/harness/lru_cache.h"
#include "measure/judge/hard_data.h"
#include "measure/judge/reference.h"

namespace whet {

// Checks that `sizes` are those of the workload's symbols, and that it is valid with them.
absl::Status CheckSizes(const Program& workload, const Sizes& sizes);

// The memory that a kernel computes in, apart from its arguments.
struct Workspace {
  static absl::StatusOr<Workspace> Make(int64_t shared_bytes, int64_t scratch_bytes, int threads);

  GuardedBuffer shared;
  GuardedBuffer scratch;
  int64_t scratch_stride;
};

// A loaded kernel and its arguments. Copies share both.
struct Runnable {
  absl::Status Run(WhetPool* pool, const Workspace& workspace) const;

  BoundCall call;
  // Its arguments, by their role.
  std::vector<GuardedBuffer> inputs;
  std::vector<GuardedBuffer> constants;
  std::map<std::string, GuardedBuffer> outputs;
  HardCase* hard_case = nullptr;  // Null on ordinary data.
};

// What the trials of one workload at one size have in common: operands between guard pages, packed
// weights, and the reference. Not thread-safe, except where it says so.
class Harness {
 public:
  using Edge = GuardedBuffer::Edge;

  // Parses and checks the workload, which may come from anywhere, and evaluates it.
  static absl::StatusOr<std::unique_ptr<Harness>> Make(std::string_view text, const Sizes& sizes);

  const Program& workload() const { return workload_; }
  const Sizes& sizes() const { return sizes_; }
  double operations() const { return operations_; }
  int64_t constant_bytes() const { return constant_bytes_; }
  // Roughly the most memory that the harness keeps between rounds.
  int64_t footprint_bytes() const;

  // Packs the kernel's constants, and hands it the buffers whose `edge` meets a guard. Those with
  // kStart are aligned as in a compiled model. Safe to call from several threads.
  absl::StatusOr<Runnable> Bind(const Callable& code, Edge edge, int threads = 1);
  // The same for another edge, and for the inputs of one of HardCases() if that is given. A library
  // keeps the weights of `bound`, which must outlive the result.
  absl::StatusOr<Runnable> Rebind(const Callable& code, const Runnable& bound, Edge edge,
                                  HardCase* hard_case = nullptr);

  // The first call evaluates them, which other threads may overlap with calls of Bind and Rebind.
  std::span<HardCase> HardCases();

  // Judges what a run has left in its outputs and around them.
  absl::Status Check(const Runnable& runnable, double error_growth);
  // The schedules that have passed every check of a confirming round here.
  std::set<std::string>& proven() { return proven_; }

 private:
  Harness(Program workload, Sizes sizes, Reference reference, bool lookups_fail);

  // Returns a Runnable without its call, and appends the arguments for that to `arguments`.
  absl::StatusOr<Runnable> Buffers(const Kernel& kernel, Edge edge, HardCase* hard_case,
                                   std::vector<void*>& arguments);
  // The buffer of an operand or output.
  absl::StatusOr<GuardedBuffer> Plain(const std::string& name, Edge edge);
  absl::StatusOr<GuardedBuffer> Packed(const Program& prepack);
  int64_t packed_limit_bytes() const;

  Program workload_;
  Sizes sizes_;
  double operations_;
  int64_t constant_bytes_ = 0;
  Reference reference_;
  bool lookups_fail_;  // No data keeps them in range, so the reference is WithSafeLookups.
  std::optional<std::vector<HardCase>> hard_cases_;
  std::set<std::string> proven_;
  OneOffRunner packer_;

  absl::Mutex mutex_;
  std::map<std::pair<std::string, Edge>, GuardedBuffer> plain_ ABSL_GUARDED_BY(mutex_);
  LruCache<GuardedBuffer> packed_ ABSL_GUARDED_BY(mutex_);  // By the text of the prepack graph.
};

}  // namespace whet
