// Turns a schedule into something that this process can call, whether generated code, a library or
// work for a GPU.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/artifact/kernel_code.h"
#include "compiler/runtime/pool.h"
#include "compiler/schedule/space/space.h"

namespace whet {

class DeviceTrial;
class PreparedLibraryCall;

struct BuiltKernel {
  KernelCode code;
  double error_growth = 1;
};

// Parses, checks and compiles a schedule that may come from anywhere. Only generated code takes
// row strides. Safe to call from several threads.
absl::StatusOr<BuiltKernel> BuildSchedule(const Program& workload, const Space& space,
                                          const Target& target, std::string_view schedule,
                                          const RowStrides& row_strides);

// A Callable with its arguments and sizes. Copies share state, so only one may run at a time.
class BoundCall {
 public:
  // `shared` and the team's scratch are as large as the kernel asks. Fails if a lookup leaves its
  // range, or the library does.
  absl::Status Run(WhetTeam* team, char* shared) const;

  // On a GPU, the time of a run without the copies that Run makes. Otherwise nothing.
  std::optional<double> SampleOnDeviceUs() const;

  // From now on a lookup that leaves its range is no failure. Only generated code has lookups.
  void AllowFailedLookups() { lookups_may_fail_ = library_ == nullptr; }

  // The same call on other memory. The constants must hold the same values, since a library keeps
  // the copy that it has.
  BoundCall WithArguments(const std::vector<void*>& arguments) const;

  // As in "oneDNN 2.6.3". Empty for generated code on the CPU.
  std::string library_version() const;
  // The copies that a library has made of constants, which it reads in their place.
  std::vector<std::span<const std::byte>> library_constants() const;

 private:
  friend class Callable;

  std::shared_ptr<const KernelCode> code_;
  std::shared_ptr<PreparedLibraryCall> library_;
  std::shared_ptr<DeviceTrial> device_;
  std::vector<void*> arguments_;
  std::vector<int64_t> sizes_;
  bool lookups_may_fail_ = false;
};

// Copies share the code. Safe to use from several threads.
class Callable {
 public:
  static absl::StatusOr<Callable> Load(BuiltKernel built);

  // Says which arguments it takes, and how much shared and scratch memory.
  const Kernel& kernel() const { return code_->kernel; }
  const std::shared_ptr<const KernelCode>& code() const { return code_; }
  double error_growth() const { return error_growth_; }

  // Takes a pointer for each of kernel().arguments; the memory must outlive the result. Constants
  // must hold their values by now, the result of `prepack` where there is one, because this is when
  // a library is loaded and given them. `threads` is the size of the pool that it will run on.
  absl::StatusOr<BoundCall> Bind(const std::vector<void*>& arguments, const Sizes& sizes,
                                 int threads) const;

 private:
  std::shared_ptr<const KernelCode> code_;
  double error_growth_ = 1;
};

}  // namespace whet
