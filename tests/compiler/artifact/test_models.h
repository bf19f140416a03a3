// Small models, and the steps from one to a running library.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

#include "compiler/artifact/build.h"
#include "compiler/ir/reference/evaluate.h"
#include "compiler/ir/text/text.h"
#include "tests/compiler/artifact/build_library.h"
#include "tests/status_matchers.h"

namespace whet {

// Two layers and a residual, with a scale that is folded ahead of time.
inline constexpr const char* kTwoLayers = R"(
  input X: f32[M, 19]
  const W: f32[33, 19]
  const S: f32[33]
  const V: f32[19, 33]
  let Scaled[n, k]: f32[33, 19] = W[n, k] * S[n]
  let H[m, n]: f32[M, 33] = max(sum(k < 19, X[m, k] * Scaled[n, k]), 0)
  output Y[m, n]: f32[M, 19] = sum(k < 33, H[m, k] * V[n, k]) + X[m, n]
)";

inline constexpr const char* kEmbedding = R"(
  input ids: i32[N]
  const table: f32[10, 4]
  output rows[i, j]: f32[N, 4] = table[ids[i], j]
)";

inline Array RandomArray(const std::vector<int64_t>& shape, int seed) {
  std::mt19937 random(seed);
  Array array(Type::kF32, shape);
  for (float& x : array.elements<float>()) x = std::uniform_real_distribution(-1.F, 1.F)(random);
  return array;
}

// Every symbol ranges over `range`, and every constant has random values.
inline Model ModelOf(const std::string& text, Range range = {1, 40}, int seed = 1) {
  Model model{.program = ValueOf(ParseProgram(text))};
  model.output_names = model.program.outputs;
  for (const std::string& symbol : Symbols(model.program)) model.dimensions[symbol] = {range};
  for (const Operand& operand : model.program.operands) {
    if (!operand.constant) continue;
    model.weights.emplace(operand.tensor.name,
                          RandomArray(Evaluate(operand.tensor.shape, {}), seed++));
  }
  return model;
}

inline absl::StatusOr<BuiltLibrary> BuildUntuned(const Model& model, const BuildOptions& options,
                                                 const Target& target = HostTarget(2)) {
  const Partition partition = ValueOf(PartitionGraph(model.program, model.dimensions));
  return BuildLibrary(model, partition, MakePlan(partition, model.dimensions, target, {}), target,
                      options);
}

inline void ExpectAsReference(const Model& model, Arrays inputs, const Sizes& sizes,
                              const std::vector<Array>& outputs) {
  inputs.insert(model.weights.begin(), model.weights.end());
  const Arrays expected = ValueOf(Evaluate(model.program, inputs, sizes));
  ASSERT_EQ(outputs.size(), expected.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Array& want = expected.at(model.program.outputs[i]);
    ASSERT_EQ(outputs[i].shape(), want.shape());
    for (int64_t k = 0; k < want.size(); ++k) {
      ASSERT_NEAR(outputs[i].GetReal(k), want.GetReal(k), 1e-3) << "output " << i << " at " << k;
    }
  }
}

}  // namespace whet
