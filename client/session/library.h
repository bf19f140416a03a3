// A compiled model in this process.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "client/session/cache/folder.h"
#include "client/session/options.h"
#include "compiler/runtime/interface.h"

namespace whet::session {

// What a library was built from.
struct Origin {
  std::filesystem::path path;
  int64_t workloads = 0;
  int64_t tuned_workloads = 0;
  bool cached = false;  // This session did not have to compile it.
};

// Its code, weights and threads. Any number of threads may use one at once. Destroy its contexts
// first.
class Library {
 public:
  // What the `whet` program is told to call it.
  static constexpr char kName[] = "MODEL";

  // `file` is the origin's, in `folder`, and has been verified. No other library ever had its name.
  Library(const Folder& folder, const Descriptor& file, Origin origin, const Options& options);
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library();

  const whet_descriptor& descriptor() const { return *descriptor_; }
  const Origin& origin() const { return origin_; }
  whet_model* model() const { return model_; }

  // Whether its conditions allow the inputs' shapes.
  bool Takes(std::span<const whet_tensor> inputs) const;

  decltype(&MODEL_context_create) context_create;
  decltype(&MODEL_context_destroy) context_destroy;
  decltype(&MODEL_output_shapes) output_shapes;
  decltype(&MODEL_run) run;
  decltype(&MODEL_fetch_output) fetch_output;

 private:
  std::shared_ptr<const void> pin_;
  std::unique_ptr<void, int (*)(void*)> handle_;
  decltype(&MODEL_model_destroy) model_destroy_;
  const whet_descriptor* descriptor_ = nullptr;
  whet_model* model_ = nullptr;
  Origin origin_;
};

// Throws a status other than WHET_OK as an Error.
[[noreturn]] void Throw(const whet_status& status);
inline void Check(const whet_status& status) {
  if (status.code != WHET_OK) Throw(status);
}

}  // namespace whet::session
