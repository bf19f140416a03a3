// The standard's node cases, through the importer and the reference evaluator.
#include <cmath>
#include <cstdlib>
#include <filesystem>

#include "tests/compiler/onnx/in_memory.h"
#include "tests/compiler/onnx/onnx_model.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

bool IsClose(Type type, double got, double want) {
  if (got == want || (std::isnan(got) && std::isnan(want))) return true;
  return IsFloat(type) && std::isfinite(want) &&
         std::abs(got - want) <= 1e-5 + 1e-3 * std::abs(want);
}

absl::Status RunCase(const std::filesystem::path& folder) {
  WHET_ASSIGN_OR_RETURN(const OnnxCase given, ReadOnnxCase(folder));
  WHET_ASSIGN_OR_RETURN(const Model model, ImportInMemory(given.model, {}));
  WHET_ASSIGN_OR_RETURN(const std::vector<Array> outputs, RunModel(model, given.inputs));
  for (size_t i = 0; i < given.outputs.size(); ++i) {
    const Array& got = outputs.at(i);
    const Array& want = given.outputs[i];
    if (got.type() != want.type() || got.shape() != want.shape()) {
      return absl::InternalError(Cat("output ", i, " has the wrong type or shape"));
    }
    for (int64_t j = 0; j < want.size(); ++j) {
      if (IsClose(want.type(), got.GetReal(j), want.GetReal(j))) continue;
      return absl::InternalError(
          Cat("output ", i, "[", j, "] is ", got.GetReal(j), ", not ", want.GetReal(j)));
    }
  }
  return absl::OkStatus();
}

TEST(Conformance, EveryCaseGivesTheExpectedOutputs) {
  const char* chosen = std::getenv("WHET_ONNX_CASES");
  const std::filesystem::path cases = chosen != nullptr ? chosen : WHET_DEFAULT_ONNX_CASES;
  if (!std::filesystem::exists(cases)) GTEST_SKIP() << "no cases in " << cases;
  int count = 0;
  for (const auto& folder : std::filesystem::directory_iterator(cases)) {
    const absl::Status status = RunCase(folder);
    EXPECT_TRUE(status.ok()) << folder.path().filename().string() << ": " << status.message();
    ++count;
  }
  EXPECT_GT(count, 0);
}

}  // namespace
}  // namespace whet
