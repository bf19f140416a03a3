// Loads a compiled model and calls it through its C interface, as any user's program would.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "compiler/ir/array.h"
#include "compiler/runtime/entry_points.h"

namespace whet {

struct Executable;

// Copies share what is loaded. Arrays of tensors are in the descriptor's order.
class Library {
 public:
  using Tensors = std::span<const whet_tensor_info* const>;

  // Before loading the file, checks that it is a complete shared library for this architecture.
  // After loading it, checks that Whet made it.
  static absl::StatusOr<Library> Open(const std::string& path);
  // Makes an executable for this machine callable without a file. If its packing is baked, the
  // caller provides the packed weights at `baked`. They and `shared` must outlive the library.
  static absl::StatusOr<Library> Load(const Executable& executable,
                                      const std::byte* baked = nullptr,
                                      const WhetShared* shared = nullptr);

  const whet_descriptor& descriptor() const { return *descriptor_; }
  Tensors inputs() const { return {descriptor_->inputs, descriptor_->input_count}; }
  Tensors outputs() const { return {descriptor_->outputs, descriptor_->output_count}; }
  Tensors weights() const { return {descriptor_->weights, descriptor_->weight_count}; }

  // Returns the packed weights, as bytes.
  absl::StatusOr<Array> Prepack(std::span<const Array> weights) const;

  // The file's own functions, or for a loaded executable those of the runtime in this process.
  struct Functions {
    std::function<decltype(MODEL_describe)> describe;
    std::function<decltype(MODEL_prepack)> prepack;
    std::function<decltype(MODEL_model_create)> model_create;
    std::function<decltype(MODEL_model_destroy)> model_destroy = MODEL_model_destroy;
    std::function<decltype(MODEL_context_create)> context_create = MODEL_context_create;
    std::function<decltype(MODEL_context_destroy)> context_destroy = MODEL_context_destroy;
    std::function<decltype(MODEL_output_shapes)> output_shapes = MODEL_output_shapes;
    std::function<decltype(MODEL_run)> run = MODEL_run;
    std::function<decltype(MODEL_profile)> profile = MODEL_profile;
    std::function<decltype(MODEL_describe_step)> describe_step = MODEL_describe_step;
    // Empty for a library of a release without outputs that are sized by the run.
    std::function<decltype(MODEL_fetch_output)> fetch_output = MODEL_fetch_output;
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
  // `threads` is 0 for the number that was tuned for, and `max_turns` 0 for the default.
  static absl::StatusOr<Session> Start(const Library& library, int threads = 0,
                                       const std::optional<Array>& packed = std::nullopt,
                                       uint64_t max_turns = 0);

  // Whether the model allows inputs of these types and shapes. Their data is not read. RunAgain
  // needs a new Run or Bind afterwards.
  absl::Status CheckShapes(std::span<const whet_tensor> inputs);
  // Returns new arrays.
  absl::StatusOr<std::vector<Array>> Run(std::span<const Array> inputs);
  // Sets the tensors for RunAgain and RunWithHook, as a Run that succeeds also does.
  absl::Status Bind(std::span<const Array> inputs, std::span<const Array> outputs);
  absl::Status RunAgain();

  // These two require a library from Library::Load. The first calls `hook` before each step, and
  // ends with its status if that is a failure. The second knows the caller's tensors once a run has
  // begun.
  absl::Status RunWithHook(absl::FunctionRef<absl::Status(size_t step)> hook);
  std::byte* Locate(WhetAddress address) const;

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

// Safe on the descriptors of every release.
bool IsSizedByRun(const whet_tensor_info& output);

// The rank must be at most WHET_MAX_RANK.
whet_tensor ToTensor(const Array& array);

}  // namespace whet
