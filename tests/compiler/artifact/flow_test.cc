// Flows written by hand, compiled, and called as a user's program would.
#include "compiler/ir/flow.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "compiler/artifact/library.h"
#include "compiler/ir/reference/evaluate_model.h"
#include "tests/compiler/artifact/build_library.h"
#include "tests/compiler/artifact/test_models.h"

namespace whet {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr Range kOpenRange = {0, Range::kOpen};

Array Floats(const std::vector<double>& values) {
  Array array(Type::kF32, {std::ssize(values)});
  for (int i = 0; i < values.size(); ++i) array.SetReal(i, values[i]);
  return array;
}

Array Integer(int64_t value) {
  Array array(Type::kI64, {});
  array.SetInteger(0, value);
  return array;
}

std::vector<float> Values(const Array& array) {
  return {array.elements<float>().begin(), array.elements<float>().end()};
}

class CompiledFlow : public testing::Test {
 protected:
  // The first `outputs` of the program's are the model's.
  void Define(const std::string& text, int outputs = 1, Range range = kOpenRange) {
    model_ = ModelOf(text, range);
    model_.output_names.resize(outputs);
  }

  Tensor Named(const std::string& name) const {
    const Operand* operand = model_.program.FindOperand(name);
    return operand != nullptr ? operand->tensor : model_.program.FindStage(name)->tensor;
  }

  void Compile() {
    const Target target = HostTarget(2);
    const Partition partition = ValueOf(PartitionGraph(model_.program, model_.dimensions));
    const Plan plan = MakePlan(partition, model_.dimensions, target, {});
    executable_ = ValueOf(CompileExecutable(model_, partition, plan, target, {}));
    library_ = ValueOf(Library::Load(*executable_, reinterpret_cast<const std::byte*>(this)));
    session_ = ValueOf(Session::Start(library_, 0, std::nullopt, /*max_turns=*/1000));
  }

  // Also compares the result with the reference's.
  std::vector<float> Run(const std::vector<Array>& inputs) {
    Arrays named;
    for (const Operand& input : model_.Inputs())
      named.emplace(input.tensor.name, inputs[named.size()]);
    const Array want = ValueOf(EvaluateModel(model_, named))[0];
    const Array got = ValueOf(session_.Run(inputs))[0];
    EXPECT_EQ(got.shape(), want.shape());
    EXPECT_EQ(Values(got), Values(want));
    return Values(got);
  }

  // Y is 0, 1, ... up to the input.
  void DefineCounting(Range range) {
    Define(R"(
      input Count: i64
      output Y[i]: f32[n] = f32(i)
    )",
           1, range);
    model_.flow = {{ReadSize{Named("Count"), "n"}, "Range_3"}};
  }

  // Doubles X, by joining it to itself, until it has `Wanted` elements or more.
  void DefineDoubling() {
    Define(R"(
      input X: f32[N]
      input Wanted: i64
      input Now: f32[a]
      input Last: f32[b]
      input Go: bool
      input Went: bool
      output Y[i]: f32[b] = Last[i]
      output Start: bool = index(N) < Wanted
      output Next[i]: f32[2 * a] = when(i < a, Now[i], Now[i - a] + 1)
      output More: bool = index(2 * a) < Wanted
    )");
    model_.dimensions["turn"] = {kOpenRange};
    model_.flow = {{Loop{.turn = "turn",
                         .condition = 1,
                         .limited = true,
                         .carried = {{Named("X"), Named("Now"), Named("Next"), Named("Last")},
                                     {Named("Start"), Named("Go"), Named("More"), Named("Went")}},
                         .sizes = {"a", "b"}},
                    "Loop_7"}};
  }

  Model model_;
  std::optional<Executable> executable_;
  Library library_;
  Session session_;
};

TEST_F(CompiledFlow, ScansCarriesAndCollectsInEitherDirection) {
  for (const bool reverse : {false, true}) {
    Define(R"(
      input X: f32[T]
      input Each: f32
      input Total: f32
      input Last: f32
      input Totals: f32[T]
      output Y[t]: f32[T] = Totals[t] + 100 * Last
      output Zero: f32 = 0
      output Next: f32 = Total + Each
    )");
    model_.dimensions["turn"] = {kOpenRange};
    model_.flow = {{Loop{.turn = "turn",
                         .most_turns = Index::Symbol("T"),
                         .carried = {{Named("Zero"), Named("Total"), Named("Next"), Named("Last")}},
                         .scanned = {{Named("X"), Named("Each"), reverse}},
                         .collected = {{Named("Next"), Named("Totals"), 1, reverse}}}}};
    Compile();
    const std::vector<float> expected =
        reverse ? std::vector<float>{707, 706, 704} : std::vector<float>{701, 703, 707};
    EXPECT_EQ(Run({Floats({1, 2, 4})}), expected);
    EXPECT_THAT(Run({Floats({})}), ElementsAre());
    // The length of an input does not count against the limit on turns.
    EXPECT_EQ(Run({Floats(std::vector(1500, 1.0))}).size(), 1500);
    EXPECT_EQ(Run({Floats({1, 2, 4})}), expected);
  }
}

TEST_F(CompiledFlow, ACarriedValueMayGrow) {
  DefineDoubling();
  Compile();
  EXPECT_THAT(Run({Floats({5}), Integer(3)}), ElementsAre(5, 6, 6, 7));
  EXPECT_THAT(Run({Floats({5, 1}), Integer(0)}), ElementsAre(5, 1));
  EXPECT_EQ(Run({Floats({1, 2, 3}), Integer(300'000)}).size(), 3 << 17);
}

TEST_F(CompiledFlow, AnEndlessLoopFailsAndLeavesTheContextUsable) {
  DefineDoubling();
  Compile();
  const std::vector endless = {Floats({}), Integer(1)};
  EXPECT_THAT(session_.Run(endless), FailsWith("1000 turns was reached in node 'Loop_7'"));
  EXPECT_THAT(Run({Floats({5}), Integer(2)}), ElementsAre(5, 6));
}

TEST_F(CompiledFlow, CollectsPiecesOfAnySizeWithoutLosingEarlierOnes) {
  Define(R"(
    input X: f32[N]
    input All: f32[rows]
    output Y[i]: f32[rows] = All[i]
    output Piece[i]: f32[300 * turn] = f32(turn)
  )");
  const Extent rows = 300 * Index::Symbol("turn");
  model_.flow = {{Loop{.turn = "turn",
                       .most_turns = Index::Symbol("N"),
                       .collected = {{Named("Piece"), Named("All"), rows}},
                       .sizes = {"rows"}}}};
  Compile();
  for (const int turns : {3, 60, 0, 61}) {
    EXPECT_EQ(Run({Array(Type::kF32, {turns})}).size(), 150 * turns * (turns - 1));
  }
}

TEST_F(CompiledFlow, OnlyTheChosenArmRuns) {
  Define(R"(
    input X: f32[N]
    input Position: i64
    input Result: f32[r]
    output Y[i]: f32[r] = Result[i]
    output Picked[i]: f32[1] = pad(X[i], 0) + lookup(v < 2, Position, f32(v))
    output Twice[i]: f32[N] = 2 * X[i]
  )");
  model_.flow = {{Branch{.condition = Index::Symbol("N") - 2,
                         .arms = {{{{}, {Named("Twice")}}, {{}, {Named("Picked")}}}},
                         .results = {Named("Result")},
                         .sizes = {"r"}}}};
  Compile();
  EXPECT_THAT(Run({Floats({1, 2, 3}), Integer(99)}), ElementsAre(2, 4, 6));
  EXPECT_THAT(Run({Floats({7, 2}), Integer(1)}), ElementsAre(8));
  const std::vector astray = {Floats({7, 2}), Integer(99)};
  EXPECT_THAT(session_.Run(astray), FailsWith("an index is out of range"));
}

TEST_F(CompiledFlow, AConditionSaysWhatIsWrongInTheUsersNames) {
  Define(R"(
    input X: f32[height]
    input Eights: f32[8 * k]
    output Y[i]: f32[k] = Eights[8 * i + 7]
  )");
  const Extent height = Index::Symbol("height");
  model_.dimensions["k"].definition = FloorDiv(height, 8);
  model_.conditions = {{-FloorMod(height, 8), {{"height", height}}, "must be a multiple of 8"}};
  model_.flow = {{View{Named("X"), Named("Eights")}}};
  Compile();
  ASSERT_EQ(library_.descriptor().symbol_count, 1);
  EXPECT_STREQ(library_.descriptor().symbols[0]->name, "height");
  const Array odd(Type::kF32, {100});
  EXPECT_THAT(session_.Run({&odd, 1}), FailsWith("height is 100, but must be a multiple of 8"));
  EXPECT_THAT(session_.Run({&odd, 1}), FailsWith("height is 100"));
  EXPECT_THAT(Run({Floats({0, 0, 0, 0, 0, 0, 0, 3})}), ElementsAre(3));
}

TEST_F(CompiledFlow, AComputedSizeOutsideItsRangeFailsTheRun) {
  DefineCounting(kOpenRange);
  Compile();
  EXPECT_EQ(library_.descriptor().context_bytes, 0);
  for (const auto& [count, fault] :
       {std::pair(int64_t{-1}, "n is -1, but must be at least 0, in node 'Range_3'"),
        std::pair(INT64_MAX, "must be at most 2147483647")}) {
    const Array input = Integer(count);
    EXPECT_THAT(session_.Run({&input, 1}), FailsWith(fault));
    EXPECT_THAT(Run({Integer(2)}), ElementsAre(0, 1));
  }
}

// Calls the C interface of a model that counts.
class CountingFlow : public CompiledFlow {
 protected:
  void Start(Range range, uint64_t max_context_bytes = 0) {
    DefineCounting(range);
    Compile();
    const whet_options options{.struct_size = sizeof options,
                               .max_context_bytes = max_context_bytes};
    ASSERT_EQ(library_.functions().model_create(&options, &handle_).code, WHET_OK);
    ASSERT_EQ(MODEL_context_create(handle_, &context_).code, WHET_OK);
  }

  void TearDown() override {
    MODEL_context_destroy(context_);
    MODEL_model_destroy(handle_);
  }

  whet_status CountTo(int64_t count, whet_tensor& output) {
    const Array array = Integer(count);
    const whet_tensor input = ToTensor(array);
    return MODEL_run(context_, &input, 1, &output, 1);
  }

  whet_model* handle_ = nullptr;
  whet_context* context_ = nullptr;
};

TEST_F(CountingFlow, AProgramThatAsksForShapesFirstWorksWhereThereIsABound) {
  Start({0, 10});
  EXPECT_GT(library_.descriptor().context_bytes, 0);
  const Array count = Integer(3);
  const whet_tensor input = ToTensor(count);
  whet_tensor output{.struct_size = sizeof output};
  ASSERT_EQ(MODEL_output_shapes(context_, &input, 1, &output, 1).code, WHET_OK);
  EXPECT_EQ(output.shape[0], -1);
  ASSERT_EQ(output.bytes, 40);
  const Array room(Type::kF32, {10});
  output.data = room.data();
  ASSERT_EQ(CountTo(3, output).code, WHET_OK);
  EXPECT_EQ(output.shape[0], 3);
  EXPECT_THAT(Values(room), ElementsAre(0, 1, 2, 0, 0, 0, 0, 0, 0, 0));
}

TEST_F(CountingFlow, AnOutputThatDoesNotFitCanBeFetched) {
  Start(kOpenRange);
  const Array small(Type::kF32, {2});
  const Array large(Type::kF32, {3});
  whet_tensor output = ToTensor(small);
  EXPECT_THAT(MODEL_fetch_output(context_, 0, &output).message, HasSubstr("nothing to fetch"));
  const whet_status status = CountTo(3, output);
  EXPECT_EQ(status.code, WHET_OUTPUT_TOO_SMALL);
  EXPECT_THAT(status.message, HasSubstr("need 12 bytes"));
  EXPECT_THAT(Values(small), ElementsAre(0, 0));
  EXPECT_EQ(MODEL_fetch_output(context_, 0, &output).code, WHET_INVALID_ARGUMENT);
  output = ToTensor(large);
  EXPECT_EQ(MODEL_fetch_output(context_, 1, &output).code, WHET_INVALID_ARGUMENT);
  ASSERT_EQ(MODEL_fetch_output(context_, 0, &output).code, WHET_OK);
  EXPECT_THAT(Values(large), ElementsAre(0, 1, 2));
}

TEST_F(CountingFlow, MemoryGrowsOnlyToItsLimit) {
  Start(kOpenRange, /*max_context_bytes=*/1 << 20);
  whet_tensor output{.struct_size = sizeof output};
  ASSERT_EQ(CountTo(1000, output).code, WHET_OK);
  EXPECT_EQ(output.bytes, 4000);
  const whet_status status = CountTo(1'000'000, output);
  EXPECT_EQ(status.code, WHET_OUT_OF_RESOURCES);
  EXPECT_THAT(status.message, HasSubstr("`max_context_bytes` is 1048576"));
  EXPECT_EQ(CountTo(200'000, output).code, WHET_OK);
}

}  // namespace
}  // namespace whet
