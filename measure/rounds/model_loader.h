// Compiles and loads the models of a round as any executable is, but on made-up data.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>

#include "absl/status/statusor.h"
#include "compiler/artifact/executable.h"
#include "compiler/artifact/library.h"
#include "measure/harness/gpu.h"
#include "measure/rounds/model_data.h"
#include "measure/rounds/round.h"

namespace whet {

// A model that has run once, so that its session can run again.
struct LoadedModel {
  // A view of `count` adjacent elements of a tensor that steps write, from element `first` on. Of
  // one on a GPU it is a copy, whose changes count once they are stored.
  Array Elements(const std::string& name, int64_t first, int64_t count) const;
  void Store(const std::string& name, int64_t first, const Array& elements) const;
  // For timing. On a GPU a failure ends the process, as a crash would.
  void RunAgain();

  const ModelSteps* source = nullptr;
  Executable executable;
  Session session;
  Gpu* gpu = nullptr;  // Null unless some step runs on it.
  Arrays outputs;      // Flat.
  double first_run_us = 0;
};

// The models share their inputs, the thread pool, and every constant that they pack alike, also in
// a library's own layout. The loader and `models` must outlive them.
class ModelLoader {
 public:
  ModelLoader(const Bench& bench, std::span<const ModelSteps> models, Flavour flavour);

  // Builds one of the models, and runs it once on poisoned memory. Fails with DataLoss if a lookup
  // leaves its range in that run, and with ResourceExhausted if the round has used up its memory.
  absl::StatusOr<LoadedModel> Load(const ModelSteps& model, Progress::Slot& slot);

 private:
  absl::StatusOr<Executable> Compile(const ModelSteps& model, const Progress::Activity& building);
  // Points the executable at the constants that earlier models have, and lays the others out in a
  // new block, which it returns, in the order of their use. Their values are left to FillGivens.
  absl::StatusOr<std::byte*> ShareConstants(Executable& executable);
  // Null if the executable needs none.
  absl::StatusOr<Gpu*> ShareGpu(const Executable& executable);
  absl::Status BindTensors(LoadedModel& loaded);
  absl::Status RunFirstTime(LoadedModel& loaded, Progress::Slot& slot);
  // Writes the inputs and the constants that `step` is the first to read.
  absl::Status FillGivens(const LoadedModel& loaded, size_t step);
  absl::Status Pack(const Packing& packing, const Packing::Value& value, std::byte* place) const;
  absl::Status Spend(int64_t bytes);

  const Bench& bench_;
  ModelData data_;
  int64_t bytes_left_;
  std::map<std::string, int> places_;  // As in GraphIdentity, but the same for all the models.
  std::vector<std::shared_ptr<void>> blocks_;
  std::map<std::string, std::byte*> constants_;  // By Packing::Value::digest.
  Arrays inputs_;
  std::set<const std::byte*> filled_;  // The constants and inputs that have their values.
  std::shared_ptr<WhetLibraries> libraries_;
  std::shared_ptr<WhetDevice> device_;  // Null until a model needs it.
  WhetShared shared_;
};

}  // namespace whet
