// Loads a compiled model and calls it through its C interface, as any user's program would.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/ir/array.h"
#include "compiler/runtime/interface.h"

namespace whet {

// Copies share the loaded file. Arrays of tensors are in the descriptor's order.
class Library {
 public:
  // Refuses a file that is no whole shared library for this architecture before loading it, and one
  // that Whet did not make after.
  static absl::StatusOr<Library> Open(const std::string& path);

  const whet_descriptor& descriptor() const { return *descriptor_; }
  std::span<const whet_tensor_info* const> inputs() const;
  std::span<const whet_tensor_info* const> outputs() const;
  std::span<const whet_tensor_info* const> weights() const;

  // Returns the packed weights, as bytes.
  absl::StatusOr<Array> Prepack(std::span<const Array> weights) const;

  // The library's own functions.
  struct Functions {
    decltype(&MODEL_describe) describe;
    decltype(&MODEL_prepack) prepack;
    decltype(&MODEL_model_create) model_create;
    decltype(&MODEL_model_destroy) model_destroy;
    decltype(&MODEL_context_create) context_create;
    decltype(&MODEL_context_destroy) context_destroy;
    decltype(&MODEL_output_shapes) output_shapes;
    decltype(&MODEL_run) run;
    decltype(&MODEL_profile) profile;
    decltype(&MODEL_describe_step) describe_step;
  };
  const Functions& functions() const { return functions_; }

 private:
  std::shared_ptr<void> handle_;
  Functions functions_{};
  const whet_descriptor* descriptor_ = nullptr;
};

// A model and one context of it, for one thread at a time.
class Session {
 public:
  // `threads` is 0 for the number that was tuned for.
  static absl::StatusOr<Session> Start(const Library& library, int threads = 0,
                                       const std::optional<Array>& packed = std::nullopt);

  // Returns new arrays.
  absl::StatusOr<std::vector<Array>> Run(std::span<const Array> inputs);
  // Runs on the inputs and the outputs of the last Run, which must have succeeded.
  absl::Status RunAgain();

  // Runs add each step's nanoseconds to `step_ns`, until this is called with none.
  absl::Status Profile(std::span<int64_t> step_ns);
  // At the sizes of the last Run.
  absl::StatusOr<whet_step_info> DescribeStep(size_t step) const;

 private:
  Library library_;
  std::shared_ptr<whet_context> context_;
  std::vector<Array> arrays_;  // Keeps the memory of the tensors below.
  std::vector<whet_tensor> inputs_;
  std::vector<whet_tensor> outputs_;
};

// The rank must be at most WHET_MAX_RANK.
whet_tensor ToTensor(const Array& array);

}  // namespace whet
