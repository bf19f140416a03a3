// Operations that patterns seldom make: every order of a matrix, sides of one, and long batches.
#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <random>

#include "tests/gpu/device_fixture.h"

namespace whet {
namespace {

constexpr std::array<int64_t, kWhetRoleCount> kEveryArgument = {1, 2, 3, 4, 5, 6};
using Operands = std::array<std::vector<float>, kWhetRoleCount>;

class DeviceLibrariesTest : public DeviceFixture {
 protected:
  // Each role is the argument after its own number. Returns the result.
  std::vector<float> Compute(WhetLaunchKind kind, WhetOperation operation, const Operands& operands,
                             int64_t algorithm = 0) {
    for (int role = 0; role < kWhetRoleCount; ++role) {
      const bool factor = kind == kWhetCublasLaunch && role <= kWhetWeights;
      operation.views[role].argument = factor || !operands[role].empty() ? role + 1 : 0;
    }
    const WhetLaunch launch = {.kind = kind,
                               .arguments = kEveryArgument.data(),
                               .argument_count = kWhetRoleCount,
                               .operation = &operation,
                               .algorithm = algorithm};
    EXPECT_TRUE(Open({nullptr, &launch, 1})) << status.message;
    std::vector<void*> arguments;
    for (const std::vector<float>& values : operands) arguments.push_back(Upload(values));
    for (int run = 0; run <= kWhetDirectRuns; ++run) {
      Queue(arguments);
      EXPECT_TRUE(Finish()) << status.message;
    }
    return Download(arguments[kWhetResult], operands[kWhetResult].size());
  }

  // TF32 would round them.
  std::vector<float> FineValues(int64_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = 1 + static_cast<float>(random() % 4096) / 4096;
    return values;
  }

  int64_t Below(int64_t count) { return static_cast<int64_t>(random() % count); }

  // Lays a batch of matrices out, with gaps, and returns the elements that it spans.
  int64_t LayOut(const WhetOperation& operation, int64_t rows, int64_t columns, bool by_rows,
                 bool may_repeat, WhetView& view) {
    const int64_t leading = std::max<int64_t>(by_rows ? columns : rows, 1) + Below(2);
    view.row_stride = by_rows ? leading : 1;
    view.column_stride = by_rows ? 1 : leading;
    int64_t span = leading * (by_rows ? rows : columns);
    for (int d = kWhetBatchRank - 1; d >= 0; --d) {
      if (may_repeat && Below(4) == 0) continue;
      view.batch_strides[d] = span + Below(4) / 3;
      span = view.batch_strides[d] * operation.batch[d];
    }
    view.offset = Below(3);
    return view.offset + span;
  }

  std::mt19937 random{1};
};

void MultiplyPlainly(const WhetOperation& operation, Operands& operands) {
  const int64_t* batch = operation.batch;
  for (int64_t item = 0; item < batch[0] * batch[1] * batch[2]; ++item) {
    const auto at = [&](int role, int64_t row, int64_t column) -> float& {
      const WhetView& view = operation.views[role];
      const int64_t* strides = view.batch_strides;
      return operands[role].at(view.offset + item / batch[2] / batch[1] * strides[0] +
                               item / batch[2] % batch[1] * strides[1] +
                               item % batch[2] * strides[2] + row * view.row_stride +
                               column * view.column_stride);
    };
    for (int64_t i = 0; i < operation.rows * operation.columns; ++i) {
      const int64_t row = i / operation.columns;
      const int64_t column = i % operation.columns;
      float sum = 0;
      for (int64_t k = 0; k < operation.terms; ++k)
        sum += at(kWhetSource, row, k) * at(kWhetWeights, k, column);
      sum *= static_cast<float>(operation.scale);
      for (const int role : {kWhetAddend, kWhetBias})
        sum += operands[role].empty() ? 0 : at(role, row, column);
      at(kWhetResult, row, column) = sum;
    }
  }
}

TEST_F(DeviceLibrariesTest, MultipliesMatricesInEveryOrderInFullPrecision) {
  for (int trial = 0; trial < 400; ++trial) {
    WhetOperation operation = {.kind = kWhetGemm,
                               .scale = 0.5,
                               .rows = 1 + Below(3),
                               .columns = 1 + Below(3),
                               .terms = Below(4)};
    for (int64_t& size : operation.batch) size = 1 + Below(3);
    const auto& [rows, columns, terms] =
        std::tie(operation.rows, operation.columns, operation.terms);
    WhetView* views = operation.views;
    const bool by_rows = Below(2) == 0;
    Operands operands;
    operands[kWhetSource] =
        FineValues(LayOut(operation, rows, terms, Below(2) == 0, true, views[kWhetSource]));
    operands[kWhetWeights] =
        FineValues(LayOut(operation, terms, columns, Below(2) == 0, true, views[kWhetWeights]));
    operands[kWhetResult] =
        FineValues(LayOut(operation, rows, columns, by_rows, false, views[kWhetResult]));
    if (Below(2) == 0) {
      operands[kWhetAddend] =
          FineValues(LayOut(operation, rows, columns, by_rows, true, views[kWhetAddend]));
    }
    if (by_rows && Below(2) == 0) {
      operands[kWhetBias] = FineValues(columns);
      views[kWhetBias].column_stride = 1;
    }
    const std::vector<float> result = Compute(kWhetCublasLaunch, operation, operands, Below(5));
    MultiplyPlainly(operation, operands);
    ASSERT_THAT(result, testing::Pointwise(testing::FloatNear(4e-6F), operands[kWhetResult]))
        << trial;
  }
}

TEST_F(DeviceLibrariesTest, CutsABatchThatIsTooLongForOneCall) {
  constexpr int64_t kItems = 70'000;
  WhetOperation operation = {
      .kind = kWhetGemm, .scale = 1, .batch = {1, kItems, 1}, .rows = 1, .columns = 1, .terms = 1};
  operation.views[kWhetSource].batch_strides[1] = operation.views[kWhetResult].batch_strides[1] = 1;
  Operands operands = {FineValues(kItems), {1}};
  operands[kWhetResult].resize(kItems);
  EXPECT_EQ(Compute(kWhetCublasLaunch, operation, operands), operands[kWhetSource]);
}

TEST_F(DeviceLibrariesTest, NormalizesMoreRowsThanOneCallTakes) {
  constexpr int64_t kRows = 70'000;
  const WhetOperation operation = {
      .kind = kWhetNormalize, .batch = {1, 1, 1}, .rows = kRows, .columns = 2};
  Operands operands;
  std::vector<float> expected;
  for (int64_t row = 0; row < kRows; ++row) {
    const float sign = Below(2) == 0 ? 1 : -1;
    operands[kWhetSource].insert(operands[kWhetSource].end(), {5 + 3 * sign, 5 - 3 * sign});
    expected.insert(expected.end(), {sign, -sign});
  }
  operands[kWhetResult].resize(2 * kRows);
  EXPECT_EQ(Compute(kWhetCudnnLaunch, operation, operands), expected);
}

TEST_F(DeviceLibrariesTest, TakesAnotherAlgorithmForAShapeThatTheChosenOneRefuses) {
  WhetOperation operation = {.kind = kWhetConvolution,
                             .batch = {1, 1, 1},
                             .columns = 1,
                             .terms = 1,
                             .groups = 1,
                             .rank = 2};
  operation.windows[1] = {1, 1, 1, 1, 1, 0};
  operation.windows[2] = {.input = 4, .output = 2, .taps = 2, .stride = 1, .dilation = 2};
  const std::vector<float> x = FineValues(4);
  Operands operands = {x, {1, -1}};
  operands[kWhetResult].resize(2);
  for (const int64_t algorithm : {0, 1, 2}) {
    EXPECT_THAT(Compute(kWhetCudnnLaunch, operation, operands, algorithm),
                testing::ElementsAre(x[0] - x[2], x[1] - x[3]));
  }
}

}  // namespace
}  // namespace whet
