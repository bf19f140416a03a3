#include "client/driver/load_model.h"

#include "compiler/ir/text/text.h"
#include "tests/status_matchers.h"
#include "tests/temporary_folder.h"

namespace whet {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr char kDenseText[] = R"(input X: f32[M, K]
const W: f32[4, K]
const B: f32[4]
let Z[m, n]: f32[M, 4] = sum(k < K, X[m, k] * W[n, k])
output Y[m, n]: f32[M, 4] = Z[m, n] + B[n]
)";

absl::StatusOr<Model> LoadText(const std::string& text, const ModelFlags& flags,
                               const std::string& name = "model.whet") {
  const TemporaryFolder folder;
  return LoadModel(folder.Write(name, text), flags);
}

TEST(ModelFlagsTest, TakesEveryFormOfDimInAnyOrder) {
  const ModelOptions options = ValueOf(ParseModelFlags(
      {.dims = {"all=2*total", "total=past+seq", "seq=1..64@16,7,16", "past=3", "batch=2..2"}}));
  ASSERT_EQ(options.ranges.size(), 1);
  EXPECT_EQ(options.ranges.at("seq").range, (Range{1, 64}));
  EXPECT_THAT(options.ranges.at("seq").typical, ElementsAre(7, 16));
  EXPECT_EQ(options.bound.at("all"), 2 * Index::Symbol("seq") + 6);
  EXPECT_EQ(options.bound.at("batch"), 2);
}

TEST(ModelFlagsTest, NamesInAShapeMayContainX) {
  const ModelOptions options = ValueOf(ParseModelFlags(
      {.dims = {"max_len=1..9", "x=2"}, .shapes = {"a=1xmax_lenxxx3", "b=1,2", "c="}}));
  EXPECT_THAT(options.shapes.at("a"),
              ElementsAre(1, Index::Symbol("max_len"), Index::Symbol("x"), 3));
  EXPECT_THAT(options.shapes.at("b"), ElementsAre(1, 2));
  EXPECT_THAT(options.shapes.at("c"), ElementsAre());
}

TEST(ModelFlagsTest, RangesMayBeOpenOrGoInSteps) {
  const ModelFlags flags = {.dims = {"seq=1..@16,128", "H=32..2020:32@640", "W=8..:8"}};
  const std::vector<std::string> kept = KeptFlags(flags);
  const std::vector<const char*> texts = {kept[0].c_str(), kept[1].c_str(), kept[2].c_str()};
  const Dimensions ranges = ValueOf(ParseModelFlags(WithKeptFlags({}, texts))).ranges;
  EXPECT_EQ(ranges.at("seq").range, (Range{1, Range::kOpen}));
  EXPECT_THAT(ranges.at("seq").typical, ElementsAre(16, 128));
  EXPECT_EQ(ranges.at("H").range, (Range{32, 2016}));
  EXPECT_EQ(ranges.at("H").step, 32);
  EXPECT_TRUE(ranges.at("W").range.open());
  EXPECT_EQ(ranges.at("W").step, 8);
}

TEST(ModelFlagsTest, NamesThatNoFlagBindsAreFree) {
  const ModelOptions options = ValueOf(
      ParseModelFlags({.dims = {"total=past+seq"}, .shapes = {"a=Nx3xmax_len", "b=pixels,3"}}));
  EXPECT_EQ(options.bound.at("total").ToString(), "past + seq");
  EXPECT_EQ(Bracketed(options.shapes.at("a")), "[N, 3, max_len]");
  EXPECT_EQ(Bracketed(options.shapes.at("b")), "[pixels, 3]");
}

TEST(ModelFlagsTest, NamesWhatIsWrong) {
  const std::pair<ModelFlags, std::string> cases[] = {
      {{.dims = {"M"}}, "--dim M: expected NAME=N"},
      {{.dims = {"M=1.5"}}, "expected NAME=N"},
      {{.dims = {"M=..9"}}, "expected NAME=N"},
      {{.dims = {"M=1..9:0"}}, "the step cannot be 0"},
      {{.dims = {"M=1..9:2@4"}}, "4 is not a whole number of steps from 1"},
      {{.dims = {"M=3000000000.."}}, "stops at 2^31 - 1"},
      {{.dims = {"M=-1"}}, "cannot be negative"},
      {{.dims = {"M=1-8"}}, "NAME=LO..HI"},
      {{.dims = {"M=N-8", "N=1"}}, "comes to -7"},
      {{.dims = {"M=9..1"}}, "the range is empty"},
      {{.dims = {"M=1..9@10"}}, "10 is outside the range"},
      {{.dims = {"M=99999999999999999999"}}, "too large"},
      {{.dims = {"M=1,N=2"}}, "a --dim of its own"},
      {{.dims = {"M=1", "M=2"}}, "bound twice"},
      {{.dims = {"M=N", "N=M"}}, "depends on itself"},
      {{.shapes = {"X=1x"}}, "expected INPUT=SHAPE"}};
  for (const auto& [flags, message] : cases)
    EXPECT_THAT(ParseModelFlags(flags), FailsWith(message));
}

TEST(ModelFlagsTest, ACommaInOutputsIsPartOfANameWhereOnlyThatFits) {
  const auto parse = [](const std::string& flag) {
    return ParseOutputs({flag}, {"a", "b", "a,b", "a,c", "s[1, 2]", ",", " pad "});
  };
  EXPECT_THAT(ValueOf(parse("a, b")), ElementsAre("a", "b"));
  EXPECT_THAT(ValueOf(parse("a,b")), ElementsAre("a", "b"));
  EXPECT_THAT(ValueOf(parse("a\\,b,a")), ElementsAre("a,b", "a"));
  EXPECT_THAT(ValueOf(parse("a,c,s[1, 2], b")), ElementsAre("a,c", "s[1, 2]", "b"));
  EXPECT_THAT(ValueOf(parse(",, pad ")), ElementsAre(",", " pad "));
  EXPECT_THAT(ValueOf(parse("s[1, 2],typo")), ElementsAre("s[1, 2]", "typo"));
  EXPECT_THAT(parse("a,a"), FailsWith("twice"));
  EXPECT_THAT(parse("a,"), FailsWith("a name is empty"));
}

TEST(LoadModelTest, BindsSizesAndKeepsRanges) {
  const Model model = ValueOf(LoadText(kDenseText, {.dims = {"M=1..8", "K=3"}}));
  EXPECT_THAT(ToString(model.program), HasSubstr("input X: f32[M, 3]"));
  EXPECT_EQ(model.dimensions.at("M").range, (Range{1, 8}));
  EXPECT_THAT(model.output_names, ElementsAre("Y"));
  EXPECT_TRUE(model.weights.empty());
}

TEST(LoadModelTest, ADimensionWithoutAFlagIsOpen) {
  const Model model = ValueOf(LoadText(kDenseText, {.dims = {"K=3"}}));
  EXPECT_EQ(model.dimensions.at("M").range, (Range{0, Range::kOpen}));
  EXPECT_TRUE(model.conditions.empty());
}

TEST(LoadModelTest, AnIndexThatCouldOverflowLimitsTheSizes) {
  const Model model = ValueOf(
      LoadText("input X: f32[N]\noutput Y[i]: f32[N] = X[i * i * i % N]", {.dims = {"N=1.."}}));
  ASSERT_EQ(model.conditions.size(), 1);
  EXPECT_GE(model.conditions[0].slack.Evaluate({{"N", 400'000}}), 0);
  EXPECT_LT(model.conditions[0].slack.Evaluate({{"N", 2'100'000}}), 0);
}

TEST(LoadModelTest, AShapeBindsTheDimensionsInIt) {
  const Model model = ValueOf(LoadText(kDenseText, {.dims = {"n=1..8"}, .shapes = {"X=nx5"}}));
  EXPECT_THAT(ToString(model.program), HasSubstr("X: f32[n, 5]\nconst W: f32[4, 5]"));
  EXPECT_THAT(LoadText(kDenseText, {.dims = {"K=3"}, .shapes = {"X=2x5"}}),
              FailsWith("dimension 1 is 3, not 5"));
}

TEST(LoadModelTest, CuttingDropsWhatIsNoLongerRead) {
  const Model model = ValueOf(LoadText(kDenseText, {.shapes = {"X=2x3"}, .outputs = {"Z"}}));
  EXPECT_THAT(model.output_names, ElementsAre("Z"));
  EXPECT_EQ(model.program.stages.size(), 1);
  EXPECT_EQ(model.program.FindOperand("B"), nullptr);
}

TEST(LoadModelTest, NamesWhatIsWrongWithTheFlags) {
  const auto load = [](const ModelFlags& flags) { return LoadText(kDenseText, flags); };
  EXPECT_THAT(load({}), FailsWith("const W; give it as --dim K=SIZE"));
  EXPECT_THAT(load({.dims = {"m=3"}}), FailsWith("no such dimension; it has K, M"));
  EXPECT_THAT(load({.dims = {"M=1", "K=1..3"}}), FailsWith("shape of const W"));
  EXPECT_THAT(load({.shapes = {"x=1x1"}}), FailsWith("no such input; it has X, W, B"));
  EXPECT_THAT(load({.shapes = {"X=1"}}), FailsWith("rank 2, not 1"));
  EXPECT_THAT(load({.outputs = {"Q"}}), FailsWith("no such tensor; it has Z, Y"));
  EXPECT_THAT(LoadText("output Y[i]: f32[N] = i", {.dims = {"N=1..3"}}),
              FailsWith("not a whole dimension of any input"));
}

TEST(LoadModelTest, NamesWhatIsWrongWithTheFile) {
  EXPECT_THAT(LoadText("input X f32", {}), FailsWith("model.whet:1:9: expected ':'"));
  EXPECT_THAT(LoadText("input X: f32[4]\noutput Y[i]: f32[4] =\n  1 + X[i + 1]", {}),
              FailsWith("model.whet:3:7: in Y: the read X[i + 1] can leave"));
  EXPECT_THAT(LoadText("# Nothing.", {}), FailsWith("no `output` statement"));
  for (const char* name : {"model.whet", "model.onnx"}) {
    EXPECT_THAT(LoadText("version https://git-lfs.github.com/spec/v1\n", {}, name),
                FailsWith("Git LFS pointer"));
    EXPECT_THAT(LoadModel(Cat("/missing/", name), {}), FailsWith(Cat(name, ": no such file")));
  }
  EXPECT_THAT(LoadModel("/", {}), FailsWith("is a directory"));
}

}  // namespace
}  // namespace whet
