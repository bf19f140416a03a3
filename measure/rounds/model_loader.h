#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"
#include "measure/rounds/loaded_model.h"
#include "measure/rounds/model_data.h"
#include "measure/rounds/model_weights.h"
#include "measure/rounds/round.h"

namespace whet {

// Loads the models of one round on the same made-up data. It and `models` must outlive them.
class ModelLoader {
 public:
  ModelLoader(const Bench& bench, std::span<const ModelSteps> models, Flavour flavour);

  // Builds one of the models, and runs it once on poisoned memory. Fails with DataLoss if that run
  // does, and with ResourceExhausted if the round has used up its memory.
  absl::StatusOr<LoadedModel> Load(const ModelSteps& model, Progress::Slot& slot);

 private:
  using Code = std::vector<Callable>;  // By step.

  absl::StatusOr<Code> Build(const ModelSteps& model, Progress::Slot& slot) const;
  absl::Status LayOutActivations(const Code& code, LoadedModel& loaded);
  absl::Status MakeRoomForWeights(const Code& code, LoadedModel& loaded);
  absl::StatusOr<BoundCall> Bind(const ModelStep& step, const Callable& code,
                                 const LoadedModel& loaded);
  absl::StatusOr<std::shared_ptr<std::byte>> Allocate(int64_t bytes, bool huge_pages);

  const Bench& bench_;
  ModelData data_;
  ModelWeights weights_;
  int64_t bytes_left_;
  // By kernel, sizes and given arguments, so that a library lays the same weights out only once.
  std::map<std::tuple<const Kernel*, Sizes, std::vector<void*>>, std::pair<Callable, BoundCall>>
      bound_;
};

}  // namespace whet
