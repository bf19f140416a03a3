#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "measure/rounds/model_data.h"
#include "measure/rounds/round.h"

namespace whet {

// Builds ahead what ModelWeights needs to pack the constants of `kernel`. Safe to call from several
// threads.
absl::Status BuildPackers(const Bench& bench, const Kernel& kernel);

// The inputs and the packed constants of a round's models. What several models pack alike is there
// once, and the rest lies in the order of its use, as in a compiled model.
class ModelWeights {
 public:
  ModelWeights(const Bench& bench, const ModelData& data) : bench_(bench), data_(data) {}

  // Equal for arguments that hold the same bytes. Requires one that is given or packed.
  static std::string KeyOf(const KernelArgument& argument, const ModelStep& step);
  static int64_t BytesOf(const KernelArgument& argument, const ModelStep& step);

  bool Has(const std::string& key) const { return places_.contains(key); }

  // `memory` takes all that is placed from now on, in whole cache lines.
  void Continue(std::shared_ptr<std::byte> memory);

  // Requires that the step's data is settled.
  absl::StatusOr<std::byte*> Place(const KernelArgument& argument, const ModelStep& step);

 private:
  absl::Status Pack(const Program& prepack, const ModelStep& step, std::byte* destination);

  const Bench& bench_;
  const ModelData& data_;
  std::map<std::string, std::byte*> places_;
  std::vector<std::shared_ptr<std::byte>> memories_;
  std::byte* next_ = nullptr;
};

}  // namespace whet
