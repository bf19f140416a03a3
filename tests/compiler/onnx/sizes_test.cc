// Free dimensions: which sizes a model allows, what it says of the others, and what its program
// keeps of that.
#include "compiler/ir/text/text.h"
#include "compiler/onnx/sizes/size_set.h"
#include "tests/compiler/onnx/onnx_model.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

using importer::Cycle;
using importer::Restrict;
using importer::SizeSet;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

constexpr Range kAnySize = {0, Range::kOpen};

Names ConditionsOf(const Model& model) {
  Names texts;
  for (const Condition& condition : model.conditions) texts.push_back(ToString(condition));
  return texts;
}

// The stages, without the operands that they read.
std::string StagesOf(const Model& model) { return ToString({.stages = model.program.stages}); }

absl::StatusOr<Array> FirstOutput(const Model& model, const Arrays& inputs) {
  WHET_ASSIGN_OR_RETURN(const std::vector<Array> outputs, RunModel(model, inputs));
  return outputs[0];
}

// The lengths below `end` of its one input, a signal, that a model runs at.
Ints AllowedLengths(const Model& model, int64_t end) {
  Ints allowed;
  for (int64_t length = 0; length < end; ++length) {
    if (FirstOutput(model, {{"x", Counting({1, 1, length})}}).ok()) allowed.push_back(length);
  }
  return allowed;
}

// Halves a signal `levels` times, and doubles it again with a skip connection at each level from
// `finest` on. With `padded`, an odd length is rounded up.
OnnxModel Hourglass(int levels, int finest, bool padded, const std::string& join = "Concat") {
  OnnxModel model;
  model.Input("x", Type::kF32, {1, 1, "length"}).Node("Neg", {"x"}, {"down0"});
  model.Weight("twice", F32({3}, {1, 1, 2}));
  const OnnxModel::Attributes window = {{"kernel_shape", Ints{padded ? 3 : 2}},
                                        {"strides", Ints{2}},
                                        {"pads", Ints(2, padded ? 1 : 0)}};
  for (int i = 0; i < levels; ++i) {
    model.Node("MaxPool", {Cat("down", i)}, {Cat("down", i + 1)}, window);
  }
  for (int i = levels - 1; i >= finest; --i) {
    model.Node("Resize", {Cat(i == levels - 1 ? "down" : "up", i + 1), "", "twice"},
               {Cat("wide", i)});
    model.Node(join, {Cat("wide", i), Cat("down", i)}, {Cat("up", i)},
               join == "Concat" ? OnnxModel::Attributes{{"axis", 1}} : OnnxModel::Attributes{});
  }
  return model.Output(Cat("up", finest));
}

OnnxModel WithPositions(int64_t table) {
  return OnnxModel()
      .Input("x", Type::kF32, {"seq"})
      .Weight("table", Counting({table}))
      .Weight("zero", I64({0}))
      .Node("Shape", {"x"}, {"shape"})
      .Node("Slice", {"table", "zero", "shape"}, {"positions"})
      .Node("Add", {"x", "positions"}, {"y"})
      .Output("y");
}

OnnxModel OfTwo(const std::string& op, const std::vector<OnnxModel::Dim>& a,
                const std::vector<OnnxModel::Dim>& b) {
  return OnnxModel()
      .Input("a", Type::kF32, a)
      .Input("b", Type::kF32, b)
      .Node(op, {"a", "b"}, {"y"})
      .Output("y");
}

TEST(SizeSetTest, NeverDropsASizeAtWhichTheConditionHolds) {
  const Extent n = Index::Symbol("n");
  for (const Extent& slack :
       {n - 7, 90 - n, -FloorMod(n, 6), FloorMod(n + 3, 8) - 5, 50 - n * n, Min(n - 9, 9 - n),
        FloorDiv(n, 3) * 3 - FloorDiv(n, 2) * 2, Max(4 - n, n - 40), -FloorMod(60, Max(n, 1)),
        FloorDiv(n + 3, 4) - 2 * FloorDiv(n + 7, 8), FloorDiv(n, 16) - FloorMod(n, 5) - 2}) {
    for (const SizeSet& given : {SizeSet{kAnySize}, SizeSet{{3, 150}, Cycle::Of(3, 0)}}) {
      const SizeSet left = Restrict(given, "n", slack).value_or(SizeSet{{1, 0}});
      for (int64_t size = given.range.lowest; size <= 150; size += given.cycle.period) {
        const bool kept =
            size >= left.range.lowest && size <= left.range.highest && left.cycle.Has(size);
        EXPECT_TRUE(kept || slack.Evaluate({{"n", size}}) < 0)
            << slack.ToString() << " at " << size;
      }
    }
  }
}

TEST(SizeSetTest, FindsEndsThatAreFarAway) {
  const Extent n = Index::Symbol("n");
  const Extent slack = Min(FloorDiv(n, 7) - 100'000, 3'000'000 - n);
  EXPECT_EQ(Restrict({kAnySize}, "n", slack).value_or(SizeSet()).range,
            (Range{700'000, 3'000'000}));
  EXPECT_TRUE(Restrict({kAnySize}, "n", -FloorMod(n, 8)).value_or(SizeSet()).range.open());
  EXPECT_FALSE(Restrict({{9, 15}}, "n", -FloorMod(n, 8)).has_value());
}

TEST(FreeSizes, EveryKindOfNameIsADimension) {
  const Model model =
      ValueOf(OnnxModel()
                  .Input("in:0", Type::kF32,
                         {-1, "", "?", "?", "p2o.DynamicDimension.0", "a-b", "n", "n + 1"})
                  .Node("Relu", {"in:0"}, {"y"})
                  .Output("y")
                  .Import({.bound = {{"in_0_dim1", 3}}}));
  EXPECT_EQ(Bracketed(model.Inputs()[0].tensor.shape),
            "[in_0_dim0, 3, in_0_dim2, in_0_dim3, p2o.DynamicDimension.0, a-b, n, n + 1]");
  EXPECT_EQ(model.dimensions.size(), 6);
  EXPECT_EQ(model.dimensions.at("a-b").range, kAnySize);
  EXPECT_THAT(model.conditions, IsEmpty());
}

TEST(FreeSizes, ATableCapsTheLengthAndLeavesTheProgramOfAClosedRange) {
  const Model model = ValueOf(WithPositions(8).Import());
  EXPECT_EQ(model.dimensions.at("seq").range, (Range{0, 8}));
  EXPECT_TRUE(model.dimensions.at("seq").capped);
  EXPECT_THAT(model.dimensions.at("seq").typical, ElementsAre(8));
  EXPECT_THAT(ValuesOf(ValueOf(FirstOutput(model, {{"x", Counting({3})}}))), ElementsAre(0, 2, 4));
  EXPECT_THAT(ConditionsOf(model), ElementsAre("seq must be at most 8 for make_y"));
  EXPECT_FALSE(FirstOutput(model, {{"x", Counting({9})}}).ok());
  for (const int64_t highest : {8, 9}) {
    const Model closed = ValueOf(WithPositions(8).Import({.ranges = {{"seq", {{1, highest}}}}}));
    EXPECT_EQ(ToString(closed.program), ToString(model.program));
    EXPECT_FALSE(closed.dimensions.at("seq").capped);
  }
  EXPECT_THAT(WithPositions(8).Import({.ranges = {{"seq", {{9, 20}}}}}), FailsWith("must match"));
}

TEST(FreeSizes, AnUpperEndIsLoweredToWhatTensorsCanHold) {
  const Model model =
      ValueOf(WithPositions(1 << 14)
                  .Node("Einsum", {"y", "y"}, {"square"}, {{"equation", "i,j->ij"}})
                  .Node("Einsum", {"square", "y"}, {"cube"}, {{"equation", "ij,k->ijk"}})
                  .Import({.outputs = {"cube"}}));
  EXPECT_EQ(model.dimensions.at("seq").range, (Range{0, 1 << 12}));
  EXPECT_THAT(StagesOf(model), Not(HasSubstr("conformed")));
  EXPECT_EQ(ValueOf(FirstOutput(model, {{"x", Counting({2})}})).GetReal(7), 8);
}

TEST(FreeSizes, SkipConnectionsMakeALengthAMultiple) {
  const Model model = ValueOf(Hourglass(3, 0, /*padded=*/false).Import());
  EXPECT_THAT(ConditionsOf(model), ElementsAre("length must be at least 8 for make_down3",
                                               "length must be a multiple of 8 for make_up0"));
  EXPECT_THAT(AllowedLengths(model, 30), ElementsAre(8, 16, 24));
  EXPECT_EQ(model.dimensions.at("length").step, 8);
  EXPECT_THAT(StagesOf(model), Not(HasSubstr("conformed")));
  const Array x = Noise(Type::kF32, {1, 1, 24}, 1);
  const Model fixed = ValueOf(Hourglass(3, 0, false).Import({.bound = {{"length", 24}}}));
  EXPECT_EQ(ValuesOf(ValueOf(FirstOutput(model, {{"x", x}}))),
            ValuesOf(ValueOf(FirstOutput(fixed, {{"x", x}}))));
}

TEST(FreeSizes, AllowsExactlyTheSizesThatImportWhenFixed) {
  for (const bool padded : {false, true}) {
    for (const int finest : {0, 1, 2}) {
      const OnnxModel file = Hourglass(4, finest, padded);
      Ints fixed;
      for (int64_t length = 0; length < 52; ++length) {
        if (file.Import({.bound = {{"length", length}}}).ok()) fixed.push_back(length);
      }
      const Model model = ValueOf(file.Import());
      EXPECT_EQ(AllowedLengths(model, 52), fixed) << padded << finest;
      EXPECT_THAT(StagesOf(model), Not(HasSubstr("conformed")));
    }
  }
  EXPECT_EQ(ConditionsOf(ValueOf(Hourglass(4, 2, true).Import())).back(),
            "length must be a multiple of 16, or up to 3 less, for make_up2");
}

TEST(FreeSizes, RoundingsOfOneSizeAreNotStretched) {
  const Model model = ValueOf(Hourglass(3, 1, /*padded=*/true, "Add").Import());
  EXPECT_THAT(AllowedLengths(model, 20), ElementsAre(7, 8, 15, 16));
  EXPECT_THAT(StagesOf(model), Not(HasSubstr("stretched")));
}

TEST(FreeSizes, AStepGivesTheProgramThatTheConditionWould) {
  const OnnxModel file = Hourglass(2, 0, /*padded=*/false);
  const Model stepped = ValueOf(
      file.Import({.ranges = {{"length", {.range = {4, 16}, .typical = {12}, .step = 4}}}}));
  EXPECT_EQ(ToString(stepped.program), ToString(ValueOf(file.Import()).program));
  EXPECT_THAT(AllowedLengths(stepped, 30), ElementsAre(4, 8, 12, 16));
  EXPECT_THAT(stepped.dimensions.at("length_steps").typical, ElementsAre(3));
  const Model sparse =
      ValueOf(file.Import({.ranges = {{"length", {.range = {2, 50}, .step = 3}}}}));
  EXPECT_THAT(AllowedLengths(sparse, 60), ElementsAre(8, 20, 32, 44));
  EXPECT_FALSE(file.Import({.ranges = {{"length", {.range = {5, 99}, .step = 2}}}}).ok());
}

TEST(FreeSizes, EqualDimensionsAreTied) {
  const Model model = ValueOf(OfTwo("MatMul", {2, "k"}, {"n", 1}).Import());
  EXPECT_THAT(StagesOf(model), Not(HasSubstr("conformed")));
  EXPECT_THAT(
      ValuesOf(ValueOf(FirstOutput(model, {{"a", Counting({2, 2})}, {"b", Counting({2, 1})}}))),
      ElementsAre(1, 3));
  EXPECT_FALSE(FirstOutput(model, {{"a", Counting({2, 2})}, {"b", Counting({3, 1})}}).ok());
  EXPECT_THAT(ConditionsOf(model), ElementsAre("n and k must be equal for make_y"));
}

TEST(FreeSizes, AMaskIsTiedToThePastAndTheNewPositions) {
  const Model model = ValueOf(OnnxModel()
                                  .Input("mask", Type::kF32, {"total"})
                                  .Input("old", Type::kF32, {"past"})
                                  .Input("new", Type::kF32, {"seq"})
                                  .Node("Concat", {"old", "new"}, {"all"}, {{"axis", 0}})
                                  .Node("MatMul", {"all", "mask"}, {"y"})
                                  .Output("y")
                                  .Import());
  EXPECT_THAT(model.dimensions.at("total").typical, ElementsAre(256));
  const Arrays first = {{"mask", Counting({3})}, {"old", Counting({0})}, {"new", Counting({3})}};
  EXPECT_THAT(ValuesOf(ValueOf(FirstOutput(model, first))), ElementsAre(5));
  EXPECT_THAT(ConditionsOf(model), ElementsAre("total and past + seq must be equal for make_y"));
}

TEST(FreeSizes, WeightsFixADimension) {
  const Model model = ValueOf(OfTwo("MatMul", {"rows", "k"}, {5, 2}).Import());
  EXPECT_THAT(ConditionsOf(model), ElementsAre("k must be 5 for make_y"));
  EXPECT_THAT(StagesOf(model), HasSubstr("< 5"));
}

TEST(FreeSizes, EitherOfTwoMayBeTheOneThatIsStretched) {
  const OnnxModel file = OfTwo("Sub", {"m", "n"}, {"p", "q"});
  const Model model = ValueOf(file.Import());
  for (int digits = 0; digits < 256; ++digits) {
    const Arrays inputs = {{"a", Noise(Type::kF32, {digits % 4, digits / 4 % 4}, 1)},
                           {"b", Noise(Type::kF32, {digits / 16 % 4, digits / 64}, 2)}};
    ModelOptions options;
    for (const auto& [name, array] : inputs) {
      options.shapes[name] = {array.shape().begin(), array.shape().end()};
    }
    const absl::StatusOr<Model> fixed = file.Import(options);
    const absl::StatusOr<Array> got = FirstOutput(model, inputs);
    ASSERT_EQ(got.ok(), fixed.ok()) << digits << got.status();
    if (!got.ok()) continue;
    const Array want = ValueOf(FirstOutput(*fixed, inputs));
    EXPECT_EQ(got->shape(), want.shape());
    EXPECT_EQ(ValuesOf(*got), ValuesOf(want));
  }
}

TEST(FreeSizes, ALaterOperatorMayDecideWhichIsStretched) {
  const Model model = ValueOf(
      OfTwo("Add", {"n"}, {"m"}).Node("MatMul", {"y", "a"}, {"z"}).Import({.outputs = {"z"}}));
  EXPECT_FALSE(model.dimensions.contains("broadcast"));
  const auto run = [&](int64_t n, int64_t m) {
    return FirstOutput(model, {{"a", Counting({n})}, {"b", Counting({m})}});
  };
  EXPECT_THAT(ValuesOf(ValueOf(run(3, 3))), ElementsAre(10));
  EXPECT_THAT(ValuesOf(ValueOf(run(3, 1))), ElementsAre(5));
  EXPECT_FALSE(run(1, 3).ok());
}

TEST(FreeSizes, AConditionOnSeveralDimensionsStaysACheck) {
  const Model model = ValueOf(OnnxModel()
                                  .Input("x", Type::kF32, {1, "h", "w"})
                                  .Weight("weights", Counting({16}))
                                  .Node("Flatten", {"x"}, {"flat"})
                                  .Node("MatMul", {"flat", "weights"}, {"y"})
                                  .Output("y")
                                  .Import());
  EXPECT_THAT(ValuesOf(ValueOf(FirstOutput(model, {{"x", Counting({1, 2, 8})}}))),
              ElementsAre(1240));
  EXPECT_FALSE(FirstOutput(model, {{"x", Counting({1, 3, 5})}}).ok());
  EXPECT_THAT(ConditionsOf(model),
              ElementsAre("h and w must make the inner dimensions match 16 for make_y"));
  EXPECT_THAT(model.dimensions.at("h").typical, ElementsAre(4));
  EXPECT_THAT(model.dimensions.at("w").typical, ElementsAre(4));
}

// GPT-2 cuts its causal mask from a table, as table[past:total, :total].
TEST(FreeSizes, OneConditionOnASumSettlesThoseThatFollowFromIt) {
  const Model model =
      ValueOf(OnnxModel()
                  .Input("old", Type::kF32, {"past"})
                  .Input("new", Type::kF32, {"seq"})
                  .Weight("table", Counting({6, 6}))
                  .Weight("zero", I64({0}))
                  .Node("Concat", {"old", "new"}, {"all"}, {{"axis", 0}})
                  .Node("Einsum", {"new", "all"}, {"scores"}, {{"equation", "i,j->ij"}})
                  .Node("Shape", {"old"}, {"first"})
                  .Node("Shape", {"all"}, {"total"})
                  .Node("Concat", {"first", "zero"}, {"starts"}, {{"axis", 0}})
                  .Node("Concat", {"total", "total"}, {"ends"}, {{"axis", 0}})
                  .Node("Slice", {"table", "starts", "ends"}, {"mask"})
                  .Node("Add", {"scores", "mask"}, {"y"})
                  .Output("y")
                  .Import());
  EXPECT_THAT(ConditionsOf(model),
              ElementsAre("past and seq must keep past + seq at most 6 for make_y"));
  EXPECT_EQ(Bracketed(model.Outputs()[0].shape), "[seq, past + seq]");
  const auto run = [&](int64_t past, int64_t seq) {
    return FirstOutput(model, {{"old", Counting({past})}, {"new", Counting({seq})}});
  };
  EXPECT_THAT(ValuesOf(ValueOf(run(5, 1))), ElementsAre(30, 31, 32, 33, 34, 35));
  EXPECT_THAT(ValuesOf(ValueOf(run(0, 2))), ElementsAre(0, 1, 6, 8));
  EXPECT_FALSE(run(5, 2).ok());
}

TEST(FreeSizes, ANarrowRangeIsTypicallyRunWhereNothingIsRoundedOff) {
  const OnnxModel::Attributes window = {{"kernel_shape", Ints{16}}, {"strides", Ints{16}}};
  const Model model = ValueOf(OnnxModel()
                                  .Input("x", Type::kF32, {1, 1, "length"})
                                  .Weight("weights", Counting({3}))
                                  .Node("MaxPool", {"x"}, {"pooled"}, window)
                                  .Node("MatMul", {"pooled", "weights"}, {"y"})
                                  .Output("y")
                                  .Import());
  EXPECT_EQ(model.dimensions.at("length").range, (Range{48, 63}));
  EXPECT_THAT(model.dimensions.at("length").typical, ElementsAre(48));
}

TEST(FreeSizes, AudioComesInChunksWhereThereIsAState) {
  const Model model = ValueOf(OnnxModel()
                                  .Input("x", Type::kF32, {1, 1, "samples"})
                                  .Input("state", Type::kF32, {"batch", 7})
                                  .Node("MaxPool", {"x"}, {"y"}, {{"kernel_shape", Ints{9}}})
                                  .Node("Tanh", {"state"}, {"next"})
                                  .Output("y")
                                  .Output("next")
                                  .Import());
  EXPECT_THAT(model.dimensions.at("samples").typical, ElementsAre(512));
}

TEST(FreeSizes, TypicalSizesFollowFromWhatIsDoneAlongADimension) {
  const auto typical = [](const std::vector<OnnxModel::Dim>& shape, const Ints& kernel) {
    const Model model = ValueOf(OnnxModel()
                                    .Input("x", Type::kF32, shape)
                                    .Node("MaxPool", {"x"}, {"y"}, {{"kernel_shape", kernel}})
                                    .Output("y")
                                    .Import());
    return Ints{model.dimensions.at("a").typical.at(0), model.dimensions.at("b").typical.at(0)};
  };
  EXPECT_THAT(typical({"a", 1, "b"}, {400}), ElementsAre(1, 16000));
  EXPECT_THAT(typical({"a", 80, "b"}, {3}), ElementsAre(1, 512));
  EXPECT_THAT(typical({"a", 3, 48, "b"}, {3, 3}), ElementsAre(1, 384));
  EXPECT_THAT(typical({1, 3, "a", "b"}, {500, 3}), ElementsAre(500, 384));
  EXPECT_THAT(typical({"a", "b", 64}, {3}), ElementsAre(1, 128));
}

}  // namespace
}  // namespace whet
