// The implementation `streamed`: which spellings it takes, its results, and the work that it skips.
#include <cmath>
#include <functional>
#include <limits>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "compiler/ir/text/text.h"
#include "compiler/schedule/lowering/attention_nest.h"
#include "compiler/schedule/space/space.h"
#include "measure/judge/test_data.h"
#include "tests/compiler/codegen/run_anywhere.h"
#include "tests/compiler/ir/random_programs.h"
#include "tests/status_matchers.h"
#include "tests/test_cases.h"

namespace whet {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();

// The ways to write each part. H heads have M queries and N keys.
struct Spelling {
  std::string key = "K[n, h, d]";
  std::string score = "S[h, m, n] + Mask[m, n]";
  std::string weight = "E[h, m, n]";
  std::string result = "Y[m, h, e]: f32[{M}, {H}, {E}] = {sum} * R[h, m]";
  std::string value = "V[n, h, e]";
};

struct Extents {
  Extent heads = 1;
  Extent queries;
  Extent keys;
  int64_t features = 16;
  int64_t elements = 16;
};

Program Spelt(const Spelling& spelling, const Extents& extents) {
  std::string text = Cat(R"(
    input Q: f32[{M}, {H}, {D}]
    input K: f32[{N}, {H}, {D}]
    input Turned: f32[{H}, {D}, {N}]
    input Halves: f16[{N}, {D}]
    input V: f32[{N}, {H}, {E}]
    input Mask: f32[{M}, {N}]
    input Seen: bool[{N}]
    input Scale: f32[1] in 0.5..2
    let Best[m]: f32[{M}] = maximum(n < {N}, Mask[m, n])
    let S[h, m, n]: f32[{H}, {M}, {N}] = sum(d < {D}, Q[m, h, d] * )",
                         spelling.key, R"()
    let T[h, m, n]: f32[{H}, {M}, {N}] = )",
                         spelling.score, R"(
    let Top[h, m]: f32[{H}, {M}] = max(n < {N}, T[h, m, n])
    let E[h, m, n]: f32[{H}, {M}, {N}] = exp(T[h, m, n] - Top[h, m])
    let Z[h, m]: f32[{H}, {M}] = sum(n < {N}, E[h, m, n])
    let R[h, m]: f32[{H}, {M}] = 1 / Z[h, m]
    let P[h, m, n]: f32[{H}, {M}, {N}] = E[h, m, n] * R[h, m]
    output )",
                         spelling.result);
  absl::StrReplaceAll(
      {{"{sum}", Cat("sum(n < {N}, ", spelling.weight, " * ", spelling.value, ")")}}, &text);
  absl::StrReplaceAll({{"{H}", extents.heads.ToString()},
                       {"{M}", extents.queries.ToString()},
                       {"{N}", extents.keys.ToString()},
                       {"{D}", Cat(extents.features)},
                       {"{E}", Cat(extents.elements)}},
                      &text);
  return RemoveDeadStages(ValueOf(ParseProgram(text)));
}

constexpr const char* kPlainResult = "Y[m, h, e]: f32[{M}, {H}, {E}] = {sum}";
constexpr const char* kSafeWeight = "select(!(P[h, m, n] == P[h, m, n]), 0, P[h, m, n])";

Spelling RandomSpelling(RandomSource& random) {
  Spelling spelling;
  spelling.key =
      random.OneOf<std::string>({"K[n, h, d]", "(K[n, h / 2, d] * 0.5)", "Turned[h, d, n]",
                                 "f32(Halves[n, d])", "when(n < 5, Turned[h, d, n], K[n, h, d])"});
  spelling.score = random.OneOf<std::string>(
      {"S[h, m, n] / 8", "S[h, m, n] * Scale[0] + Mask[m, n]", "when(n <= m, S[h, m, n], -inf)",
       "select(Seen[n], S[h, m, n], -inf)", "S[h, m, n] + select(Seen[n], 0, -10000)",
       "tanh(S[h, m, n] / 5) * 5 + when(n >= m - 3, 0, -inf)", "abs(S[h, m, n]) + Mask[m, n]"});
  spelling.value = random.OneOf<std::string>({"V[n, h, e]", "V[n, h, e]", "V[n, 0, e]"});
  spelling.result = random.OneOf<std::string>(
      {spelling.result, "Y[h, e, m]: f32[{H}, {E}, {M}] = {sum} / Z[h, m]",
       "Y[m, h, e]: f32[{M}, {H}, {E}] = select(Best[m] == -inf, 0, {sum} * R[h, m])"});
  if (random.Between(0, 2) == 0) {
    spelling.weight =
        random.OneOf<std::string>({kSafeWeight, "P[h, m, n]", "(E[h, m, n] / Z[h, m])"});
    spelling.result = kPlainResult;
  }
  return spelling;
}

std::optional<Schedule> StreamedDefault(const Space& space) {
  for (const Schedule& schedule : space.Defaults()) {
    if (schedule.implementation == "streamed") return schedule;
  }
  return std::nullopt;
}

void ExpectRightOnRandomAttention(const Target& target, RandomSource& random) {
  Sizes sizes = {{"M", random.OneOf<int64_t>({2, 6, 7, 24, 29})},
                 {"N", random.OneOf<int64_t>({6, 16, 31, 75})}};
  Extents extents{random.Between(1, 3), sizes.at("M"), sizes.at("N"),
                  random.OneOf<int64_t>({3, 9, 16, 70}), random.OneOf<int64_t>({2, 15, 24, 65})};
  if (random.Between(0, 1) == 0) {
    extents.queries = Index::Symbol("M");
    extents.keys = Index::Symbol("N");
    if (random.Between(0, 3) == 0) sizes[random.OneOf<std::string>({"M", "N"})] = 1;
  } else {
    sizes.clear();
  }
  const Program program = Spelt(RandomSpelling(random), extents);
  const Space space(program, sizes, target);
  std::optional<Schedule> schedule = StreamedDefault(space);
  ASSERT_TRUE(schedule) << ToString(program);
  Random engine(random.Between(0, 1 << 30));
  schedule = space.Resample(*schedule, engine);
  // Several blocks of keys, as a long sequence has.
  StageSchedule& stage = schedule->stages.back();
  if (random.Between(0, 1) == 0) stage.block = stage.lanes * stage.registers[stage.vector_axis];
  SCOPED_TRACE(Cat(ToString(program), schedule->ToString(), testing::PrintToString(sizes)));
  ASSERT_OK(space.Check(*schedule));
  // With few keys a random mask may hide them all, and data that give only NaN are refused.
  absl::StatusOr<Reference> data = MakeTestData(Specialize(program, sizes), engine());
  if (absl::StrContains(data.status().message(), "every output is NaN")) return;
  const Reference ordinary = ValueOf(std::move(data));
  std::vector<HardCase> cases = OrdinaryAndHard(ordinary, engine());
  std::vector<Arrays> operands;
  for (const HardCase& each : cases) operands.push_back(each.reference.operands());
  const std::vector<Arrays> outputs =
      ValueOf(RunEachAnywhere(program, *schedule, target, operands, sizes, engine() % 3 > 0, {}));
  for (size_t i = 0; i < cases.size(); ++i) {
    EXPECT_OK(cases[i].reference.Check(outputs[i])) << "with " << cases[i].description;
  }
}

TEST(StreamedAttention, IsRightHoweverItIsSpelt) {
  RandomSource random(1);
  for (const auto& [name, cases] : {std::pair("host", 40), {"aarch64", 5}}) {
    for (int turn = 0; turn < cases && !HasFailure(); ++turn) {
      ExpectRightOnRandomAttention(ValueOf(ParseTarget(name, 2)), random);
    }
  }
}

TEST(StreamedAttention, IsRightWithTheWidestVectorsOnAnyMachine) {
  const Program program = Spelt({}, {2, 41, 100, 20, 40});
  Schedule schedule = *StreamedDefault(Space(program, {}, ValueOf(ParseTarget("x86-64-v4"))));
  ASSERT_EQ(schedule.stages.back().lanes, 16);
  Reference data = ValueOf(MakeTestData(program));
  EXPECT_OK(data.Check(ValueOf(RunAnywhere(program, schedule, HostTarget(), data.operands()))));
}

TEST(StreamedAttention, IsTheDefaultForShortAndLongSequences) {
  const Program program = Spelt({}, {8, Index::Symbol("M"), Index::Symbol("N"), 64, 64});
  for (const char* name : {"x86-64-v3", "x86-64-v4", "aarch64"}) {
    const auto chosen = [&](int64_t queries) {
      const Space space(program, {{"M", queries}, {"N", 1000}}, ValueOf(ParseTarget(name)));
      return space.Default().implementation;
    };
    EXPECT_EQ(chosen(1000), "streamed") << name;
    EXPECT_EQ(chosen(64), "streamed") << name;
  }
}

TEST(StreamedAttention, LeavesAloneWhatOnlyResemblesIt) {
  const auto applies = [](const Spelling& spelling) {
    return StreamedDefault(Space(Spelt(spelling, {2, 20, 20}), {}, HostTarget())).has_value();
  };
  EXPECT_TRUE(applies({}));
  EXPECT_FALSE(applies({.score = "S[h, m, n] + S[h, n, m]"}));
  EXPECT_FALSE(applies({.weight = "E[h, n, m]"}));
  EXPECT_FALSE(applies({.weight = "(E[h, m, n] * R[h, n])", .result = kPlainResult}));
  EXPECT_FALSE(applies({.weight = "(E[h, m, n] * Z[h, m])", .result = kPlainResult}));
  EXPECT_FALSE(applies({.result = "Y[m, h, e]: f32[{M}, {H}, {E}] = {sum} * R[h, m] + Top[h, m]"}));
  EXPECT_FALSE(applies({.value = "V[n, h, e] * Mask[m, n]"}));
}

TEST(StreamedAttention, GivesZerosWithoutKeysIfItsWeightsAreDividedFirst) {
  const Program program =
      Spelt({.weight = "P[h, m, n]", .result = kPlainResult}, {2, 9, Index::Symbol("N")});
  const Schedule schedule = *StreamedDefault(Space(program, {{"N", 100}}, HostTarget()));
  const Sizes sizes = {{"N", 0}};
  Reference data = ValueOf(MakeTestData(Specialize(program, sizes)));
  EXPECT_OK(
      data.Check(ValueOf(RunAnywhere(program, schedule, HostTarget(), data.operands(), sizes))));
}

TEST(StreamedAttention, KeepsTheTotalOfAVeryLongFlatRowAccurate) {
  const Program program = Spelt({}, {1, 2, 300'000, 2, 2});
  Arrays operands = ValueOf(MakeTestData(program)).operands();
  for (const char* name : {"K", "V", "Mask"})
    std::ranges::fill(operands.at(name).elements<float>(), 0.3F);
  operands.at("Mask").SetReal(0, 1);
  const Schedule schedule = *StreamedDefault(Space(program, {}, HostTarget()));
  const Array y = ValueOf(RunAnywhere(program, schedule, HostTarget(), operands)).at("Y");
  for (const float value : y.elements<float>()) EXPECT_NEAR(value, 0.3, 2e-5);
}

// One block of queries, and ten panels of keys.
class HiddenKeys : public testing::Test {
 protected:
  static constexpr int kQueries = 12;
  static constexpr int kPanel = 16;
  static constexpr int kKeys = 10 * kPanel - 3;

  HiddenKeys() { Spell({}); }

  void Spell(const Spelling& spelling) {
    program_ = Spelt(spelling, {1, kQueries, kKeys});
    operands_ = ValueOf(MakeTestData(program_)).operands();
  }

  void Hide(const std::function<bool(int query, int key)>& hides, float by = kHidden) {
    for (int i = 0; i < kQueries * kKeys; ++i) {
      operands_.at("Mask").SetReal(i, hides(i / kKeys, i % kKeys) ? by : 0);
    }
  }

  void SetInLastKey(const char* operand, double value) {
    operands_.at(operand).SetReal(operands_.at(operand).size() - 1, value);
  }

  // Checks the results, and counts the panels whose scores were written to scratch.
  int ScoredPanels() {
    const Schedule schedule =
        ValueOf(ParseSchedule("llvm streamed | own vector=2x8 registers=6,1,2 tile=2,1,0 "
                              "tile_order=0,1,2 order=0,1,2 block=48 unroll=4"));
    const Kernel kernel = ValueOf(CompileKernel(program_, schedule, HostTarget(), "kernel"));
    Reference reference = ValueOf(Reference::Make(program_, operands_));
    const Array y(Type::kF32, {kQueries, 1, 16});
    std::vector<void*> arguments;
    for (const KernelArgument& argument : kernel.arguments) {
      const std::string& name = argument.tensor.name;
      arguments.push_back(name == "Y" ? y.data() : operands_.at(name).data());
    }
    constexpr float kUntouched = 12345;
    const Array scratch(Type::kF32, {kernel.scratch_bytes.Evaluate({}) / 4});
    std::ranges::fill(scratch.elements<float>(), kUntouched);
    WhetCall call{
        .arguments = arguments.data(),
        .parallel_for = [](WhetCall* self, WhetTask task,
                           int64_t count) { task(self, 0, count, static_cast<char*>(self->pool)); },
        .pool = scratch.data()};
    ValueOf(LoadedKernel::Load(kernel)).function()(&call);
    EXPECT_OK(reference.Check({{"Y", y}}));
    const Lowered lowered = ValueOf(Lower(program_, schedule, HostTarget()));
    const auto& [offset, stride] = lowered.passes.at(0).nests.at(0).attention->scores;
    int scored = 0;
    for (int panel = 0; panel * kPanel < kKeys; ++panel) {
      scored +=
          scratch.GetReal(offset.Evaluate({}) / 4 + panel * stride.Evaluate({})) != kUntouched;
    }
    return scored;
  }

  Program program_;
  Arrays operands_;
};

TEST_F(HiddenKeys, AreNoneWithoutAMask) { EXPECT_EQ(ScoredPanels(), 10); }

TEST_F(HiddenKeys, AreSkippedWhateverNumberHidesThem) {
  for (const float by : {kHidden, std::numeric_limits<float>::lowest(), -10000.0F}) {
    Hide([](int /*query*/, int key) { return key > 40; }, by);
    EXPECT_EQ(ScoredPanels(), 3) << by;
  }
}

TEST_F(HiddenKeys, AreSkippedOnBothSidesOfAWindow) {
  Hide([](int query, int key) { return key < query + 50 || key > query + 70; });
  EXPECT_EQ(ScoredPanels(), 3);
}

TEST_F(HiddenKeys, AreSkippedUnderEverySpellingOfACausalMask) {
  for (const char* score :
       {"when(n <= m + 20, S[h, m, n], -inf)", "S[h, m, n] * Scale[0] + when(n <= m + 20, 0, -inf)",
        "select(Mask[m, n] < 0, -10000, S[h, m, n] / 4)",
        "tanh(S[h, m, n] / 30) * 30 + Mask[m, n]"}) {
    Spell({.score = score});
    Hide([](int query, int key) { return key > query + 20; });
    EXPECT_EQ(ScoredPanels(), 2) << score;
  }
}

TEST_F(HiddenKeys, CountWhenARowSeesNoKey) {
  for (const Spelling& spelling :
       {Spelling(), Spelling{.weight = kSafeWeight, .result = kPlainResult}}) {
    Spell(spelling);
    for (const float by : {kHidden, std::numeric_limits<float>::lowest(), -10000.0F}) {
      Hide([](int query, int key) { return key > 40 || query == 7; }, by);
      EXPECT_EQ(ScoredPanels(), 10) << by;
    }
  }
}

TEST_F(HiddenKeys, CountWhenOneCouldOutweighTheMask) {
  Hide([](int /*query*/, int key) { return key > 40; }, -10000);
  SetInLastKey("K", 1e7);
  EXPECT_EQ(ScoredPanels(), 10);
}

TEST_F(HiddenKeys, CountWhenAKeyOrAValueIsNotFinite) {
  for (const char* operand : {"K", "V"}) {
    for (const double value : {std::nan(""), double{kHidden}}) {
      Spell({});
      Hide([](int /*query*/, int key) { return key > 40; });
      SetInLastKey(operand, value);
      EXPECT_EQ(ScoredPanels(), 10) << operand << " " << value;
    }
  }
}

TEST_F(HiddenKeys, AreSkippedEvenIfNotFiniteWhereTheMaskReplacesTheScore) {
  Spell({.score = "when(n <= m, S[h, m, n], -inf)"});
  SetInLastKey("K", std::nan(""));
  EXPECT_EQ(ScoredPanels(), 1);
}

TEST_F(HiddenKeys, CountWhereTheScoreMayPeakBetweenTheBounds) {
  Spell({.score = "Mask[m, n] - abs(S[h, m, n]) * 1000"});
  Hide([](int /*query*/, int /*key*/) { return false; });
  EXPECT_EQ(ScoredPanels(), 10);
}

TEST_F(HiddenKeys, LeaveHugeValuesFinite) {
  Hide([](int /*query*/, int key) { return key > 40; });
  std::ranges::fill(operands_.at("V").elements<float>(), 1e35F);
  EXPECT_EQ(ScoredPanels(), 3);
}

}  // namespace
}  // namespace whet
