// What `compile --dump` writes, so that people can see what each step of a build did:
//
//   passes/00-import.whet, 01-simplify.whet, ...   the graph after each pass
//   passes/prepack.whet                            what is computed from the weights alone
//   plan.txt                                       the steps, and each workload's key and schedules
//   kernels/kernel_0.whet, .loops, .ll, .s, ...    a kernel's key, loop nest, LLVM IR and assembly
//
// A graph is written as soon as its pass ends, so a dump also shows where a build has failed.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "compiler/artifact/executable.h"

namespace whet {

class Dump {
 public:
  // Makes the folder, and removes an earlier dump from it. Fails rather than replace a file that is
  // not part of a dump, or the model itself.
  static absl::StatusOr<Dump> Start(const std::string& folder, const std::string& model_path);

  // A PassObserver. WritePlan reports a failure to write.
  void WriteGraph(std::string_view pass, const Program& graph);
  absl::Status WritePlan(const Partition& partition, const Plan& plan, const Target& target) const;
  absl::Status WriteKernels(const Executable& executable) const;

 private:
  explicit Dump(std::filesystem::path folder) : folder_(std::move(folder)) {}

  std::filesystem::path folder_;
  int graphs_ = 0;
  absl::Status status_;
};

}  // namespace whet
