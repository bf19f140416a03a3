#include "compiler/graph/passes/tabulate_one_hot.h"

#include <cmath>

#include "compiler/graph/analysis.h"
#include "compiler/ir/reference/evaluate.h"
#include "tests/compiler/graph/expect_rewrite.h"

namespace whet {
namespace {

constexpr char kOneHotOperands[] = R"(
  input Ids: i32[7]
  input Skip: f32[7, 4]
  const Labels: i32[9]
  const W: f32[9, 4]
  const B: f32[4]
  const Place: f32[7, 4]
)";
constexpr char kHot[] = "let Hot[i, k]: bool[7, 9] = Ids[i] == Labels[k]\n";
constexpr char kHotProduct[] = "sum(k < 9, f32(Hot[i, k]) * W[k, j])";

Program Tabulated(Program program) { return TabulateOneHot(std::move(program), {}); }

Program OneHotLayer(const std::string& hot, const std::string& result) {
  return ValueOf(ParseProgram(Cat(kOneHotOperands, hot, "output Y[i, j]: f32[7, 4] = ", result)));
}

// A label is repeated, two ids are out of range, and two weights are not finite.
Arrays AwkwardOperands(const Program& program) {
  Arrays arrays;
  for (const Operand& operand : program.operands) {
    const Tensor& tensor = operand.tensor;
    const Array array(tensor.type, Evaluate(tensor.shape, {}));
    for (int i = 0; tensor.type == Type::kF32 && i < array.size(); ++i) {
      array.elements<float>()[i] = std::sin(static_cast<float>(i + arrays.size()));
    }
    arrays.emplace(tensor.name, array);
  }
  std::ranges::copy(std::array{0, 8, 3, 9, -1, 5, -20}, arrays.at("Ids").elements<int>().begin());
  std::ranges::copy(std::array{0, 1, 2, 3, 3, 5, 6, 7, 8},
                    arrays.at("Labels").elements<int>().begin());
  arrays.at("W").elements<float>()[5 * 4] = INFINITY;
  arrays.at("W").elements<float>()[1] = NAN;
  return arrays;
}

// Gives the stages that are left for each run.
std::vector<Stage> ExpectTheSameResult(const Program& before) {
  const Program after = Tabulated(before);
  const Arrays operands = AwkwardOperands(before);
  const Array got = ValueOf(Evaluate(after, operands)).at("Y");
  const Array want = ValueOf(Evaluate(before, operands)).at("Y");
  EXPECT_THAT(got.elements<float>(),
              testing::Pointwise(testing::NanSensitiveFloatEq(), want.elements<float>()));
  const NameSet constants = ConstantTensors(after);
  std::vector<Stage> stages = after.stages;
  std::erase_if(stages, [&](const Stage& each) { return constants.contains(each.tensor.name); });
  return stages;
}

TEST(TabulateOneHot, LeavesOnlyASearchAndAGather) {
  const std::vector<Stage> stages =
      ExpectTheSameResult(OneHotLayer(kHot, Cat("tanh(", kHotProduct, " + B[j])")));
  ASSERT_EQ(stages.size(), 2);
  EXPECT_EQ(stages[0].tensor.shape, Shape{7});
  EXPECT_EQ(stages[1].body->op, Op::kLookup);
  EXPECT_EQ(stages[1].body->operands[1]->tensor.shape, Shape({10, 4}));
}

TEST(TabulateOneHot, KeepsWhatDependsOnTheRowOutOfTheTable) {
  for (const char* other : {"Skip", "Place"}) {
    const std::vector<Stage> stages = ExpectTheSameResult(
        OneHotLayer(kHot, Cat("abs(exp(", kHotProduct, ") - ", other, "[i, j])")));
    ASSERT_EQ(stages.size(), 2);
    EXPECT_FALSE(ReductionOf(stages[1].body).has_value());
    EXPECT_FALSE(Contains(stages[1].body, Op::kExp));
  }
}

TEST(TabulateOneHot, TakesNegativeIndicesAndAnyTwoValues) {
  const std::vector<Stage> stages = ExpectTheSameResult(OneHotLayer(R"(
    let Hot[i, k]: f32[7, 9] =
        select(i64(Ids[i]) == index(k) || i64(Ids[i]) == index(k - 9), B[1], B[0])
    )",
                                                                    kHotProduct));
  EXPECT_EQ(stages.back().body->op, Op::kLookup);
}

TEST(TabulateOneHot, LeavesOtherSumsAlone) {
  for (const Program& layer :
       {OneHotLayer("let Hot[i, k]: bool[7, 9] = Ids[i] < Labels[k]\n", kHotProduct),
        OneHotLayer("let Hot[i, k]: bool[7, 9] = Ids[i] == Ids[k % 7]\n", kHotProduct),
        OneHotLayer(kHot, "sum(k < 9, f32(Hot[i, k]) * Skip[k % 7, j])"),
        OneHotLayer(kHot, "sum(k < 9, f32(Hot[i, k]) * Place[i, j])"),
        OneHotLayer(kHot, "sum(k < 3, f32(Hot[i, k]) * W[k, j])")}) {
    EXPECT_EQ(ToString(Tabulated(layer)), ToString(layer));
  }
}

}  // namespace
}  // namespace whet
