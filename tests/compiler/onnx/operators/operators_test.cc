// What operators compute where versions differ or the corners are, and the form they come out in.
#include <cmath>
#include <limits>

#include "compiler/ir/text/text.h"
#include "tests/compiler/onnx/onnx_model.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsNan;
using testing::Not;
using testing::Pointwise;

constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();

// One node, whose first input is fed and whose others are constant.
OnnxModel OneNode(const std::string& op, const std::vector<Array>& inputs,
                  const OnnxModel::Attributes& attributes = {}, int opset = 20) {
  OnnxModel model(opset);
  Names names;
  for (const Array& input : inputs) {
    names.push_back(Cat("in", names.size()));
    names.size() == 1 ? model.Feed(names.back(), input) : model.Weight(names.back(), input);
  }
  return model.Node(op, names, {"y"}, attributes).Output("y");
}

Values Apply(const std::string& op, const std::vector<Array>& inputs,
             const OnnxModel::Attributes& attributes = {}, int opset = 20) {
  return ValuesOf(OneNode(op, inputs, attributes, opset).Run());
}

auto Near(const Values& values, double error = 1e-5) {
  return Pointwise(DoubleNear(error), values);
}

int CountOps(const Model& model, Op op) {
  int count = 0;
  for (const Stage& stage : model.program.stages) {
    Visit(stage.body, [&](const Expr& node) { count += node->op == op ? 1 : 0; });
  }
  return count;
}

TEST(Versions, SoftmaxFlattenedBeforeOpset13) {
  const Array zeros(Type::kF32, {1, 2, 4});
  EXPECT_EQ(Apply("Softmax", {zeros}, {{"axis", 1}}, 12)[0], 0.125);
  EXPECT_EQ(Apply("Softmax", {zeros}, {{"axis", 1}}, 13)[0], 0.5);
  EXPECT_EQ(Apply("Softmax", {zeros}, {}, 13)[0], 0.25);
}

TEST(Versions, AttributesBecameInputs) {
  const Array x = Counting({2, 2});
  EXPECT_THAT(Apply("Clip", {x}, {{"min", 1.0}, {"max", 2.0}}, 9), ElementsAre(1, 1, 2, 2));
  EXPECT_THAT(Apply("Clip", {x, F32({}, {1}), F32({}, {2})}, {}, 11), ElementsAre(1, 1, 2, 2));
  EXPECT_THAT(Apply("ReduceSum", {x}, {{"axes", Ints{1}}}, 12), ElementsAre(1, 5));
  EXPECT_THAT(Apply("ReduceSum", {x, I64({1})}, {}, 13), ElementsAre(1, 5));
  EXPECT_THAT(Apply("ReduceMax", {x}, {{"axes", Ints{0}}}, 17), ElementsAre(2, 3));
  EXPECT_THAT(Apply("Slice", {x}, {{"starts", Ints{1}}, {"ends", Ints{kEnd}}}, 9),
              ElementsAre(2, 3));
  EXPECT_THAT(Apply("Pad", {Counting({1})}, {{"pads", Ints{1, 1}}, {"value", 7.0}}, 10),
              ElementsAre(7, 0, 7));
  EXPECT_EQ(OneNode("Unsqueeze", {x}, {{"axes", Ints{-1, 0}}}, 11).Run().shape(),
            (Ints{1, 2, 2, 1}));
  EXPECT_THAT(Apply("Upsample", {Counting({2}), F32({1}, {2})}, {}, 9), ElementsAre(0, 0, 1, 1));
  EXPECT_THAT(Apply("Upsample", {Counting({2})}, {{"scales", Values{2}}}, 7),
              ElementsAre(0, 0, 1, 1));
  EXPECT_THAT(Apply("Upsample", {Counting({2})}, {{"scales", Values{2}}, {"mode", "linear"}}, 8),
              ElementsAre(0, 0.5, 1, 1));
  EXPECT_THAT(OneNode("Upsample", {Counting({2})}, {}, 7).Import(), FailsWith("'scales'"));
  EXPECT_THAT(OneNode("ReduceMax", {x, I64({1})}, {}, 13).Import(), FailsWith("from opset 18"));
}

TEST(Elementwise, MinAndMaxKeepNanFromEitherSide) {
  const double nan = std::nan("");
  EXPECT_THAT(Apply("Max", {F32({3}, {nan, 1, 1}), F32({3}, {1, nan, 2})}),
              ElementsAre(IsNan(), IsNan(), 2));
}

TEST(Elementwise, IntegerPowersAreExact) {
  const Array powers = OneNode("Pow", {I64({3, -1, 2, -1}), I64({39, 101, -1, -3})}).Run();
  EXPECT_THAT(powers.elements<int64_t>(), ElementsAre(4052555153018976267, -1, 0, -1));
}

TEST(Elementwise, HalvesAreComputedInSinglePrecision) {
  const Array big = ArrayWith(Type::kF16, {2}, {60000, 60000});
  const Array mean = OneNode("ReduceMean", {big}).Run();
  EXPECT_EQ(mean.type(), Type::kF16);
  EXPECT_THAT(ValuesOf(mean), ElementsAre(60000));
}

TEST(Elementwise, HalvesAreRoundedOnlyAtOutputsAndCasts) {
  const auto root_of_square = [](bool cast) {
    return OnnxModel()
        .Feed("x", ArrayWith(Type::kF16, {1}, {300}))
        .Weight("pads", I64({0, 1}))
        .Node("Mul", {"x", "x"}, {"square"})
        .Node("Cast", {"square"}, {"wide"}, {{"to", 1}})
        .Node("Cast", {"wide"}, {"narrow"}, {{"to", 10}})
        .Node("Pad", {cast ? "narrow" : "square", "pads"}, {"padded"})
        .Node("Concat", {"padded", "x"}, {"joined"}, {{"axis", 0}})
        .Node("Sqrt", {"joined"}, {"y"})
        .Output("y")
        .Run();
  };
  EXPECT_EQ(root_of_square(false).type(), Type::kF16);
  EXPECT_THAT(ValuesOf(root_of_square(false)), ElementsAre(300, 0, 17.328125));
  EXPECT_TRUE(std::isinf(root_of_square(true).GetReal(0)));
}

TEST(Views, SlicesClampAndRunBackwards) {
  const Array x = Counting({5});
  EXPECT_THAT(Apply("Slice", {x, I64({-1}), I64({-kEnd}), I64({0}), I64({-2})}),
              ElementsAre(4, 2, 0));
  EXPECT_THAT(Apply("Slice", {x, I64({9}), I64({kEnd})}), ElementsAre());
}

TEST(Views, PadsReflectWrapAndCrop) {
  const Array x = Counting({3});
  EXPECT_THAT(Apply("Pad", {x, I64({4, 1})}, {{"mode", "reflect"}}),
              ElementsAre(0, 1, 2, 1, 0, 1, 2, 1));
  EXPECT_THAT(Apply("Pad", {x, I64({-1, 2})}, {{"mode", "wrap"}}), ElementsAre(1, 2, 1, 2));
  EXPECT_THAT(Apply("Pad", {x, I64({1, -1})}, {{"mode", "edge"}}), ElementsAre(0, 0, 1));
}

TEST(Windows, AutoPadCountsDilation) {
  const Array x = F32({1, 1, 5}, {1, 2, 3, 4, 5});
  const Array w = F32({1, 1, 2}, {1, 10});
  EXPECT_THAT(Apply("Conv", {x, w}, {{"auto_pad", "SAME_UPPER"}, {"dilations", Ints{3}}}),
              ElementsAre(30, 41, 52, 3, 4));
  EXPECT_THAT(Apply("Conv", {x, w}, {{"auto_pad", "SAME_LOWER"}, {"dilations", Ints{3}}}),
              ElementsAre(20, 30, 41, 52, 3));
  EXPECT_THAT(OneNode("Conv", {x, w}, {{"dilations", Ints{5}}}).Import(), FailsWith("not fit"));
}

TEST(Windows, SamePaddingIsNeverNegative) {
  const Array x = F32({1, 1, 8}, {1, 2, 3, 4, 5, 6, 7, 8});
  for (const char* mode : {"SAME_UPPER", "SAME_LOWER"}) {
    const OnnxModel::Attributes window = {
        {"auto_pad", mode}, {"kernel_shape", Ints{1}}, {"strides", Ints{4}}};
    EXPECT_THAT(Apply("Conv", {x, F32({1, 1, 1}, {1})}, window), ElementsAre(1, 5));
    EXPECT_THAT(Apply("MaxPool", {x}, window), ElementsAre(1, 5));
    EXPECT_THAT(Apply("AveragePool", {x}, window), ElementsAre(1, 5));
  }
}

// The values are those of the standard's reference implementation.
TEST(Windows, TransposedSamePaddingSharesWhatTheKernelLeavesEmpty) {
  const auto apply = [](const char* mode, int64_t stride, const Ints& shape = {}) {
    OnnxModel::Attributes window = {{"auto_pad", mode}, {"strides", Ints{stride}}};
    if (!shape.empty()) window["output_shape"] = shape;
    return Apply("ConvTranspose", {F32({1, 1, 2}, {1, 2}), F32({1, 1, 1}, {1})}, window);
  };
  EXPECT_THAT(apply("SAME_UPPER", 2), ElementsAre(0, 1, 0, 2));
  EXPECT_THAT(apply("SAME_LOWER", 2), ElementsAre(1, 0, 2, 0));
  EXPECT_THAT(apply("SAME_UPPER", 4), ElementsAre(0, 0, 1, 0, 0, 0, 2, 0));
  EXPECT_THAT(apply("SAME_LOWER", 4), ElementsAre(0, 1, 0, 0, 0, 2, 0, 0));
  EXPECT_THAT(apply("SAME_UPPER", 3, {6}), ElementsAre(0, 1, 0, 0, 2, 0));
  EXPECT_THAT(apply("NOTSET", 3, {6}), ElementsAre(1, 0, 0, 2, 0, 0));
}

TEST(Views, SqueezeTakesAnAxisThatIsOneAtEverySize) {
  // Every hundredth row, of which there is one up to 100 rows.
  const auto import = [](const Names& inputs, int64_t most_rows) {
    return OnnxModel()
        .Input("x", Type::kF32, {"N", 2})
        .Weight("zero", I64({0}))
        .Weight("end", I64({kEnd}))
        .Weight("step", I64({100}))
        .Node("Slice", {"x", "zero", "end", "zero", "step"}, {"rows"})
        .Node("Squeeze", inputs, {"y"})
        .Output("y")
        .Import({.ranges = {{"N", {{1, most_rows}}}}});
  };
  for (const Names& inputs : {Names{"rows", "zero"}, Names{"rows"}}) {
    const Array y = ValueOf(RunModel(ValueOf(import(inputs, 100)), {{"x", Counting({7, 2})}}))[0];
    EXPECT_THAT(y.shape(), ElementsAre(2));
    EXPECT_THAT(ValuesOf(y), ElementsAre(0, 1));
  }
  EXPECT_EQ(ValueOf(import({"rows", "zero"}, 101)).dimensions.at("N").range, (Range{1, 100}));
}

TEST(Windows, CeilModeStartsNoWindowInThePadding) {
  OnnxModel::Attributes pool = {{"kernel_shape", Ints{2}}, {"strides", Ints{2}}, {"ceil_mode", 1}};
  EXPECT_THAT(Apply("AveragePool", {Counting({1, 1, 5})}, pool), ElementsAre(0.5, 2.5, 4));
  pool["pads"] = Ints{1, 1};
  EXPECT_THAT(Apply("MaxPool", {Counting({1, 1, 5})}, pool), ElementsAre(0, 2, 4));
}

TEST(Windows, TransposedConvolutionScattersEachInput) {
  const Array x = Noise(Type::kF32, {1, 2, 4}, 1);
  const Array w = Noise(Type::kF32, {2, 1, 3}, 2);
  for (const int64_t stride : {1, 2, 3, 4}) {
    for (const int64_t dilation : {1, 2}) {
      const int64_t length = 3 * stride + 2 * dilation;  // One is cut from the start.
      Values want(2 * length);
      for (int64_t i = 0; i < 8; ++i) {
        for (int64_t k = 0; k < 3; ++k) {
          const int64_t at = i % 4 * stride + k * dilation - 1;
          if (at >= 0) want[i / 4 * length + at] += x.GetReal(i) * w.GetReal(i / 4 * 3 + k);
        }
      }
      const OnnxModel::Attributes attributes = {{"group", 2},
                                                {"strides", Ints{stride}},
                                                {"dilations", Ints{dilation}},
                                                {"pads", Ints{1, 0}}};
      EXPECT_THAT(Apply("ConvTranspose", {x, w}, attributes), Near(want)) << stride << dilation;
    }
  }
}

TEST(Resize, HalvesGoWhereTheModeSays) {
  const auto middle = [](const std::string& mode) {
    const std::vector inputs = {Counting({7}), F32({0}, {}), F32({0}, {}), I64({8})};
    return Apply("Resize", inputs,
                 {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", mode}})[4];
  };
  EXPECT_EQ(middle("round_prefer_floor"), 3);
  EXPECT_EQ(middle("round_prefer_ceil"), 4);
}

TEST(Resize, RefusesCornersThatReleasesOfOnnxAlignDifferently) {
  const auto resize = [](float scale) {
    return OneNode("Resize", {Counting({4}), F32({0}, {}), F32({1}, {scale})},
                   {{"coordinate_transformation_mode", "align_corners"}, {"mode", "linear"}})
        .Import();
  };
  EXPECT_THAT(resize(0.6F), FailsWith("give sizes"));
  EXPECT_OK(resize(0.75F));
}

TEST(Gather, AnIndexOutsideTheTableIsAnError) {
  const Model model = ValueOf(OnnxModel()
                                  .Input("ids", Type::kI64, {1})
                                  .Weight("table", Counting({5}))
                                  .Node("Flatten", {"ids"}, {"flat"})
                                  .Node("Gather", {"table", "flat"}, {"y"})
                                  .Output("y")
                                  .Import());
  EXPECT_EQ(model.program.operands[0].values, (Operand::Values{0, 4}));
  EXPECT_THAT(ValuesOf(ValueOf(RunModel(model, {{"ids", I64({-5})}}))[0]), ElementsAre(0));
  for (const int64_t id : {int64_t{5}, int64_t{-6}, kEnd}) {
    EXPECT_TRUE(absl::IsOutOfRange(RunModel(model, {{"ids", I64({id})}}).status())) << id;
  }
  EXPECT_THAT(OneNode("Gather", {Counting({5}), ScalarI64(5)}).Import(), FailsWith("outside"));
  EXPECT_EQ(
      CountOps(ValueOf(OneNode("Gather", {Counting({5}), ScalarI64(-1)}).Import()), Op::kLookup),
      0);
}

TEST(Shapes, HeadsSplitAndMergeForAnyLength) {
  const Model model = ValueOf(
      OnnxModel()
          .Input("past", Type::kF32, {"batch", "past", 4})
          .Input("x", Type::kF32, {"batch", "seq", 4})
          .Weight("heads", I64({-1, 2}))
          .Weight("rows", I64({-1, 4}))
          .Node("Concat", {"past", "x"}, {"all"}, {{"axis", 1}})
          .Node("Shape", {"all"}, {"outer"}, {{"end", 2}})
          .Node("Concat", {"outer", "heads"}, {"shape"}, {{"axis", 0}})
          .Node("Reshape", {"all", "rows"}, {"flat"})
          .Node("Reshape", {"flat", "shape"}, {"y"})
          .Output("y")
          .Import({.ranges = {{"batch", {{1, 2}}}, {"past", {{0, 8}}}, {"seq", {{1, 8}}}}}));
  EXPECT_EQ(model.program.stages.size(), 3);
  EXPECT_TRUE(model.weights.empty());
  const Array x = Counting({2, 3, 4});
  const Array y = ValueOf(RunModel(model, {{"past", Counting({2, 0, 4})}, {"x", x}}))[0];
  EXPECT_EQ(y.shape(), (Ints{2, 3, 2, 2}));
  EXPECT_EQ(ValuesOf(y), ValuesOf(x));
}

// PyTorch writes table[:, :seq].expand(batch, -1) this way.
TEST(Shapes, ComparisonsAndSlicesAreDecidedByTheRanges) {
  const OnnxModel model = OnnxModel()
                              .Input("x", Type::kI64, {"batch", "seq"})
                              .Weight("table", Counting({1, 8}, Type::kI64))
                              .Weight("zero", I64({0}))
                              .Weight("one", I64({1}))
                              .Weight("keep", I64({-1}))
                              .Node("Shape", {"x"}, {"shape"})
                              .Node("Split", {"shape"}, {"batch", "seq"}, {{"num_outputs", 2}})
                              .Node("Slice", {"table", "zero", "seq", "one"}, {"positions"})
                              .Node("Concat", {"batch", "keep"}, {"wanted"}, {{"axis", 0}})
                              .Node("Shape", {"wanted"}, {"rank"})
                              .Node("ConstantOfShape", {"rank"}, {"ones"}, {{"value", I64({1})}})
                              .Node("Equal", {"wanted", "keep"}, {"kept"})
                              .Node("Where", {"kept", "ones", "wanted"}, {"target"})
                              .Node("Expand", {"positions", "target"}, {"expanded"})
                              .Node("Add", {"x", "expanded"}, {"y"})
                              .Output("y");
  const Model ranged = ValueOf(model.Import({.ranges = {{"batch", {{1, 4}}}, {"seq", {{1, 8}}}}}));
  EXPECT_THAT(ValuesOf(ValueOf(RunModel(ranged, {{"x", Array(Type::kI64, {2, 3})}}))[0]),
              ElementsAre(0, 1, 2, 0, 1, 2));
  const Model longer =
      ValueOf(model.Import({.bound = {{"batch", 1}}, .ranges = {{"seq", {{1, 9}}}}}));
  EXPECT_EQ(longer.dimensions.at("seq").range, (Range{1, 8}));
}

TEST(Shapes, SizesMayPassThroughFloats) {
  const Model model =
      ValueOf(OnnxModel()
                  .Input("x", Type::kF32, {"n"})
                  .Weight("factor", F32({}, {1.5}))
                  .Node("Shape", {"x"}, {"shape"})
                  .Node("Cast", {"shape"}, {"real"}, {{"to", 1}})
                  .Node("Mul", {"real", "factor"}, {"scaled"})
                  .Node("Floor", {"scaled"}, {"whole"})
                  .Node("Cast", {"whole"}, {"sizes"}, {{"to", 7}})
                  .Node("Resize", {"x", "", "", "sizes"}, {"y"}, {{"mode", "linear"}})
                  .Output("y")
                  .Import({.ranges = {{"n", {{1, 9}}}}}));
  EXPECT_THAT(ValuesOf(ValueOf(RunModel(model, {{"x", Counting({3})}}))[0]),
              Near({0, 0.625, 1.375, 2}));
}

TEST(Shapes, MayComeFromAnElementOfARange) {
  const Model model = ValueOf(OnnxModel()
                                  .Input("x", Type::kF32, {"n"})
                                  .Weight("zero", I64({0}))
                                  .Weight("one", I64({1}))
                                  .Weight("back", I64({-1}))
                                  .Node("Size", {"x"}, {"n"})
                                  .Node("Range", {"zero", "n", "one"}, {"positions"})
                                  .Node("Gather", {"positions", "back"}, {"last"})
                                  .Node("Slice", {"x", "zero", "last"}, {"y"})
                                  .Output("y")
                                  .Import({.ranges = {{"n", {{1, 999}}}}}));
  EXPECT_THAT(ValuesOf(ValueOf(RunModel(model, {{"x", Counting({3})}}))[0]), ElementsAre(0, 1));
}

TEST(Shapes, MayDependOnData) {
  const OnnxModel model =
      OnnxModel().Feed("shape", I64({3, 2})).Node("ConstantOfShape", {"shape"}, {"y"}).Output("y");
  EXPECT_THAT(model.Run().shape(), ElementsAre(3, 2));
}

TEST(Weights, AreMatchedByPlaceEvenIfTheExporterMergedThem) {
  const auto normalize = [](OnnxModel model, const Names& inputs) {
    model.Input("x", Type::kF32, {1, 2}).Node("BatchNormalization", inputs, {"y"}).Output("y");
    return ValueOf(model.Import());
  };
  const Array ones = F32({2}, {1, 1});
  const Model apart =
      normalize(OnnxModel().Weight("a", ones).Weight("b", ones).Weight("c", ones).Weight("d", ones),
                {"x", "a", "b", "c", "d"});
  const Model merged = normalize(OnnxModel().Weight("a", ones).Node("Identity", {"a"}, {"b"}),
                                 {"x", "a", "b", "a", "a"});
  const auto names = [](const Model& model) {
    Names all;
    for (const Operand& operand : model.program.operands) all.push_back(operand.tensor.name);
    return all;
  };
  EXPECT_THAT(names(apart), ElementsAre("x", "a", "d", "b", "c"));
  EXPECT_THAT(names(merged), ElementsAre("x", "a", "a#3", "b", "a#2"));
  EXPECT_EQ(merged.program.stages.size(), apart.program.stages.size());
  EXPECT_EQ(merged.weights.at("a").data(), merged.weights.at("b").data());
}

TEST(Weights, AreOperandsWhileTheScalarsOfAFormulaAreLiterals) {
  const Array x = Counting({4});
  EXPECT_EQ(ValueOf(OneNode("Add", {x, F32({1}, {3})}).Import()).weights.size(), 1);
  for (const double plain : {0.0, 3.0, 0.5, std::sqrt(2), std::pow(64, -0.25), 1e-5, -3e38}) {
    EXPECT_EQ(ValueOf(OneNode("Add", {x, F32({}, {plain})}).Import()).weights.size(), 0) << plain;
  }
  for (const double learned : {2.66, 0.07, -1.003, 14.2857}) {
    EXPECT_EQ(ValueOf(OneNode("Mul", {x, F32({}, {learned})}).Import()).weights.size(), 1);
  }
  EXPECT_EQ(ValueOf(OneNode("PRelu", {x, F32({}, {3})}).Import()).weights.size(), 1);
  EXPECT_EQ(ValueOf(OneNode("Mul", {F32({}, {1}), F32({}, {3})}).Import()).weights.size(), 1);
}

TEST(Gelu, DoesNotOverflowWhereItsResultFits) {
  for (const char* form : {"none", "tanh"}) {
    EXPECT_THAT(Apply("Gelu", {F32({2}, {3e38, -3e38})}, {{"approximate", form}}),
                testing::ElementsAre(3e38F, 0));
  }
}

TEST(Primitives, LayerNormAndGeluNeedNoPowerAndNoDivisionPerElement) {
  const Array x = Noise(Type::kF32, {3, 8}, 1);
  const OnnxModel spelled = OnnxModel(11)
                                .Feed("x", x)
                                .Weight("two", F32({}, {2}))
                                .Weight("epsilon", F32({}, {1e-5}))
                                .Weight("root", F32({}, {std::sqrt(2)}))
                                .Node("ReduceMean", {"x"}, {"mean"}, {{"axes", Ints{-1}}})
                                .Node("Sub", {"x", "mean"}, {"centred"})
                                .Node("Pow", {"centred", "two"}, {"squares"})
                                .Node("ReduceMean", {"squares"}, {"variance"}, {{"axes", Ints{-1}}})
                                .Node("Add", {"variance", "epsilon"}, {"raised"})
                                .Node("Sqrt", {"raised"}, {"deviation"})
                                .Node("Div", {"centred", "deviation"}, {"normal"})
                                .Node("Div", {"normal", "root"}, {"scaled"})
                                .Node("Erf", {"scaled"}, {"y"})
                                .Output("y");
  Values want = Apply("LayerNormalization", {x, F32({8}, Values(8, 1))});
  for (double& value : want) value = std::erf(value / std::sqrt(2));
  EXPECT_THAT(ValuesOf(spelled.Run()), Near(want));
  Model model = ValueOf(spelled.Import());
  std::erase_if(model.program.stages,
                [](const Stage& stage) { return stage.tensor.shape[1] == 1; });
  EXPECT_EQ(CountOps(model, Op::kPow) + CountOps(model, Op::kDiv), 0);
}

// DequantizeLinear of both operands, then `op`. An Add between them hides that from the importer.
OnnxModel Dequantized(const std::string& op, const std::vector<Array>& a,
                      const std::vector<Array>& w, int axis,
                      const OnnxModel::Attributes& attributes, bool hidden) {
  return OnnxModel()
      .Feed("a", a[0])
      .Weight("a_scale", F32({1}, {0.25}))
      .Weight("a_zero", a[1])
      .Weight("w", w[0])
      .Weight("w_scale", F32({4}, {0.5, 1, 2, 4}))
      .Weight("w_zero", w[1])
      .Weight("nothing", F32({}, {0}))
      .Node("DequantizeLinear", {"a", "a_scale", "a_zero"}, {"x"})
      .Node("DequantizeLinear", {"w", "w_scale", "w_zero"}, {"k"}, {{"axis", axis}})
      .Node("Add", {"x", "nothing"}, {"float"})
      .Node("Transpose", {"k"}, {"transposed"})
      .Node(op, {hidden ? "float" : "x", op == "MatMul" ? "transposed" : "k"}, {"y"}, attributes)
      .Output("y");
}

// Whether every product that is summed is i32(u8) * i32(i8).
bool MultipliesBytes(const Model& model) {
  int products = 0;
  bool bytes = true;
  for (const Stage& stage : model.program.stages) {
    Visit(stage.body, [&](const Expr& node) {
      if (node->op != Op::kSum || node->operands[0]->op != Op::kMul) return;
      const std::vector<Expr>& factors = node->operands[0]->operands;
      ++products;
      bytes &= node->type == Type::kI32 && factors[0]->operands[0]->type == Type::kU8 &&
               factors[1]->operands[0]->type == Type::kI8;
    });
  }
  return products > 0 && bytes;
}

TEST(Quantized, ProductsRunOnBytesAndEqualTheFloatOnes) {
  struct Product {
    std::string op;
    Ints a;
    Ints w;
    OnnxModel::Attributes attributes;
  };
  const std::vector<Product> products = {
      {"Conv", {1, 4, 3, 3}, {4, 2, 3, 2}, {{"group", 2}, {"pads", Ints{1, 1, 1, 0}}}},
      {"Gemm", {3, 5}, {4, 5}, {{"transB", 1}}},
      {"MatMul", {2, 3, 5}, {4, 5}, {}}};
  for (const auto& [op, a_shape, w_shape, attributes] : products) {
    for (const Type a_type : {Type::kU8, Type::kI8}) {
      for (const Type w_type : {Type::kU8, Type::kI8}) {
        const std::vector a = {Noise(a_type, a_shape, 1), Noise(a_type, {}, 2)};
        const std::vector w = {Noise(w_type, w_shape, 3), Noise(w_type, {4}, 4)};
        const OnnxModel model = Dequantized(op, a, w, 0, attributes, false);
        EXPECT_TRUE(MultipliesBytes(ValueOf(model.Import()))) << op;
        EXPECT_EQ(ValuesOf(model.Run()),
                  ValuesOf(Dequantized(op, a, w, 0, attributes, true).Run()));
      }
    }
  }
}

// `rest` makes "y" of the dequantised "x" and "k". The second has scales along `axis`.
void ExpectExactOnBytes(const Ints& x, const Ints& k, int axis,
                        const std::function<void(OnnxModel&)>& rest) {
  const auto model = [&](bool hidden) {
    OnnxModel made;
    made.Feed("a", Noise(Type::kU8, x, 1))
        .Weight("a_scale", F32({}, {0.25}))
        .Weight("a_zero", Noise(Type::kU8, {}, 2))
        .Weight("w", Noise(Type::kI8, k, 3))
        .Weight("w_scale", F32({4}, {0.5, 1, 2, 4}))
        .Weight("w_zero", Noise(Type::kI8, {4}, 4))
        .Node("DequantizeLinear", {"a", "a_scale", "a_zero"}, {"float"})
        .Node("DequantizeLinear", {"w", "w_scale", "w_zero"}, {"k"}, {{"axis", axis}})
        .Node(hidden ? "Sum" : "Identity", {"float"}, {"x"});
    rest(made);
    return made.Output("y");
  };
  EXPECT_TRUE(MultipliesBytes(ValueOf(model(false).Import())));
  EXPECT_EQ(ValuesOf(model(false).Run()), ValuesOf(model(true).Run()));
}

TEST(Quantized, IntegersSurvivePadding) {
  for (const char* mode : {"constant", "reflect"}) {
    ExpectExactOnBytes({1, 2, 3}, {4, 2, 3}, 0, [&](OnnxModel& model) {
      model.Weight("pads", I64({0, 0, 1, 0, 0, 2}))
          .Node("Pad", {"x", "pads"}, {"padded"}, {{"mode", mode}})
          .Node("Conv", {"padded", "k"}, {"y"});
    });
  }
}

TEST(Quantized, IntegersSurviveGathering) {
  for (const Array& rows : {ScalarI64(1), I64({2, 0})}) {
    ExpectExactOnBytes({3, 5}, {5, 4}, 1, [&](OnnxModel& model) {
      model.Weight("rows", rows)
          .Node("Gather", {"x", "rows"}, {"g"})
          .Node("MatMul", {"g", "k"}, {"y"});
    });
  }
}

TEST(Quantized, ScalesFollowTheirChannels) {
  ExpectExactOnBytes({2, 5}, {5, 4, 40}, 1, [](OnnxModel& model) {
    model.Node("Flatten", {"k"}, {"flat"}).Node("MatMul", {"x", "flat"}, {"y"});
  });
  for (const int64_t first : {1, 3}) {
    ExpectExactOnBytes({2, 5}, {5, 4}, 1, [&](OnnxModel& model) {
      model.Weight("sizes", I64({first, 4 - first}))
          .Node("Split", {"k", "sizes"}, {"unused", "part"}, {{"axis", 1}})
          .Node("MatMul", {"x", "part"}, {"y"});
    });
  }
}

TEST(Quantized, EinsumAndTransposedConvolutionRunOnBytes) {
  for (const char* equation : {"bik,bkj->jbi", "bik,jkl->bij"}) {
    ExpectExactOnBytes({4, 2, 5}, {4, 5, 3}, 0, [&](OnnxModel& model) {
      model.Node("Einsum", {"x", "k"}, {"y"}, {{"equation", equation}});
    });
  }
  for (const int group : {1, 2}) {
    ExpectExactOnBytes({1, 4, 3}, {4, 4, 3}, 1, [&](OnnxModel& model) {
      model.Node("ConvTranspose", {"x", "k"}, {"y"}, {{"strides", Ints{2}}, {"group", group}});
    });
  }
}

TEST(Quantized, RecalibrationLeavesTheProgramAsItIs) {
  const auto text = [](double activations, double weights) {
    const std::vector inputs = {Noise(Type::kU8, {2, 3}, 1), Noise(Type::kU8, {3, 2}, 2),
                                ArrayWith(Type::kU8, {}, {activations}),
                                ArrayWith(Type::kU8, {}, {weights})};
    return ToString(ValueOf(OneNode("MatMulInteger", inputs).Import()).program);
  };
  EXPECT_EQ(text(0, 128), text(121, 127));
}

TEST(Quantized, OneZeroPointMayServeManyScales) {
  const std::vector a = {Noise(Type::kU8, {3, 5}, 1), Noise(Type::kU8, {}, 2)};
  const std::vector w = {Noise(Type::kI8, {4, 5}, 3), ArrayWith(Type::kI8, {}, {9})};
  const OnnxModel model = Dequantized("MatMul", a, w, 0, {}, false);
  EXPECT_TRUE(MultipliesBytes(ValueOf(model.Import())));
  EXPECT_EQ(ValuesOf(model.Run()), ValuesOf(Dequantized("MatMul", a, w, 0, {}, true).Run()));
}

TEST(Quantized, FloatWeightsThatTheGraphQuantisesRunOnBytes) {
  const OnnxModel model = OnnxModel()
                              .Feed("a", ArrayWith(Type::kU8, {1, 2}, {1, 2}))
                              .Weight("w", F32({2, 1}, {0.6, -1.1}))
                              .Weight("scale", F32({}, {0.5}))
                              .Weight("zero", ArrayWith(Type::kI8, {}, {0}))
                              .Node("DequantizeLinear", {"a", "scale"}, {"x"})
                              .Node("QuantizeLinear", {"w", "scale", "zero"}, {"q"})
                              .Node("DequantizeLinear", {"q", "scale", "zero"}, {"k"})
                              .Node("MatMul", {"x", "k"}, {"y"})
                              .Output("y");
  EXPECT_TRUE(MultipliesBytes(ValueOf(model.Import())));
  EXPECT_THAT(ValuesOf(model.Run()), ElementsAre(0.5 * 0.5 - 1));
}

TEST(Quantized, ScalesAlongTheSumStayInFloats) {
  const std::vector a = {Noise(Type::kU8, {3, 4}, 1), Noise(Type::kU8, {}, 2)};
  const std::vector w = {Noise(Type::kI8, {4, 4}, 3), Noise(Type::kI8, {4}, 4)};
  EXPECT_FALSE(MultipliesBytes(ValueOf(Dequantized("Gemm", a, w, 0, {}, false).Import())));
  EXPECT_TRUE(MultipliesBytes(ValueOf(Dequantized("Gemm", a, w, 1, {}, false).Import())));
}

TEST(Quantized, SymmetricWeightsNeedNoSumOfTheInput) {
  const auto text = [](Type type, double zero_point) {
    const std::vector inputs = {Noise(Type::kU8, {2, 3}, 1), Noise(type, {3, 2}, 2),
                                ArrayWith(Type::kU8, {}, {5}),
                                ArrayWith(type, {2}, {zero_point, zero_point})};
    return ToString(ValueOf(OneNode("MatMulInteger", inputs).Import()).program);
  };
  EXPECT_THAT(text(Type::kI8, 0), Not(HasSubstr("input_sum")));
  EXPECT_THAT(text(Type::kU8, 128), Not(HasSubstr("input_sum")));
  EXPECT_THAT(text(Type::kI8, 1), HasSubstr("input_sum"));
}

TEST(Quantized, DynamicQuantisationOfZerosIsFinite) {
  const OnnxModel model = OnnxModel()
                              .Feed("x", Array(Type::kF32, {3}))
                              .Node("DynamicQuantizeLinear", {"x"}, {"q", "scale", "zero"})
                              .Node("DequantizeLinear", {"q", "scale", "zero"}, {"y"})
                              .Output("y");
  EXPECT_THAT(ValuesOf(model.Run()), ElementsAre(0, 0, 0));
}

}  // namespace
}  // namespace whet
