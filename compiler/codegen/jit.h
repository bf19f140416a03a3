// Runs compiled kernels inside this process.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "compiler/codegen/kernel.h"
#include "compiler/ir/array.h"
#include "compiler/ir/program.h"
#include "compiler/runtime/pool.h"

namespace whet {

// Fails if the kernel, which may be for any target, calls a function that is in neither libc nor
// libm. Those are all that a compiled model has.
absl::Status CheckSelfContained(const Kernel& kernel);

// A kernel's code in executable memory. Copies share it, and the last one unmaps it.
class LoadedKernel {
 public:
  // The code must be for a target that this machine can run. Fails as CheckSelfContained does.
  // Safe to call from several threads.
  static absl::StatusOr<LoadedKernel> Load(const Kernel& kernel);

  // runtime/pool.h shows how to call it.
  WhetKernel function() const { return function_; }

 private:
  std::shared_ptr<void> memory_;
  WhetKernel function_ = nullptr;
};

// Packs the constants of a `workload` without symbols and runs it once, as OneOffRunner::Run does.
// Memory that the kernel should write starts as 0xff bytes.
absl::StatusOr<Arrays> CallKernel(const Program& workload, const Kernel& kernel,
                                  const LoadedKernel& code, const Arrays& operands,
                                  Arrays outputs = {}, WhetPool* pool = nullptr, int threads = 1);

// Runs programs without symbols, such as prepack graphs, the quickest way: small ones are
// evaluated, and large ones are compiled once and a bounded number are kept. Safe to use from
// several threads.
class OneOffRunner {
 public:
  // As Evaluate. An output that is in `outputs` is written there. `pool` has `threads` threads.
  absl::StatusOr<Arrays> Run(const Program& program, const Arrays& operands, Arrays outputs = {},
                             WhetPool* pool = nullptr, int threads = 1);
  // Compiles the program ahead of its first run, if it is large.
  absl::Status Prepare(const Program& program) { return CodeOf(program).status(); }

 private:
  struct Compiled;
  // Null for a program that is better evaluated.
  absl::StatusOr<std::shared_ptr<Compiled>> CodeOf(const Program& program);

  absl::Mutex mutex_;
  // By the program's text.
  std::map<std::string, std::shared_ptr<Compiled>> compiled_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace whet
