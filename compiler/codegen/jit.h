// Runs compiled kernels inside this process.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/codegen/kernel.h"
#include "compiler/ir/array.h"
#include "compiler/ir/program.h"
#include "compiler/runtime/call.h"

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

// Runs programs without symbols, such as prepack graphs, the quickest way: small ones are
// evaluated, and large ones are compiled once and remembered. Safe to use from several threads.
class OneOffRunner {
 public:
  // As Evaluate.
  absl::StatusOr<Arrays> Run(const Program& program, const Arrays& operands);

 private:
  struct Compiled;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Compiled>> compiled_;  // By the program's text.
};

// Loads `kernel`, which was compiled from `workload`, packs its constants, runs it once on exactly
// `threads` threads and returns the outputs. Memory that the kernel should write starts as 0xff
// bytes. Fails as Evaluate does.
absl::StatusOr<Arrays> RunKernel(const Program& workload, const Kernel& kernel,
                                 const Arrays& operands, const Sizes& sizes = {}, int threads = 1);

}  // namespace whet
