// What loops and branches become. Their values are checked in tests/e2e, against ONNX Runtime.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "compiler/ir/limits.h"
#include "tests/compiler/control/onnx_text.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

template <typename Kind>
std::vector<Kind> ActionsOfKind(const Model& model) {
  std::vector<Kind> found;
  VisitActions(model.flow, [&](const Action& action) {
    if (const Kind* kind = std::get_if<Kind>(&action.what)) found.push_back(*kind);
  });
  return found;
}

// A model whose If asks whether x has more than 4 elements.
std::string IfLong(const std::string& then_nodes, const std::string& else_nodes) {
  return Cat(R"((float[n] x) => (float[] y) {
    four = Constant<value = int64 {4}>()
    size = Size(x)
    long = Greater(size, four)
    y = If(long) <then_branch = g () => (float[] r) {)",
             then_nodes, "}, else_branch = g () => (float[] r) {", else_nodes, "}>}");
}

TEST(If, FoldsWhereTheRangeDecidesWhateverItsOtherArmHolds) {
  const std::string text = IfLong("r = Neg(x)", "r = Unknown(nowhere)");
  EXPECT_THAT(ValueOf(ImportText(text, {.ranges = {{"n", {{5, 9}}}}})).flow, testing::IsEmpty());
  EXPECT_THAT(ImportText(text, {.ranges = {{"n", {{4, 9}}}}}), FailsWith("nowhere"));
}

TEST(If, IsRefusedForAnOperatorThatMayRun) {
  EXPECT_THAT(ImportText(IfLong("r = Neg(x)", "r = Unknown(x)")), FailsWith("Unknown, in node"));
  EXPECT_THAT(ImportText(IfLong("r = Neg(x)", "r = Abs<odd = 1>(x)")), FailsWith("'odd'"));
}

TEST(If, OnShapesReadsNoTensor) {
  const Model model = ValueOf(ImportText(IfLong("r = Neg(x)", "r = Abs(x)")));
  EXPECT_THAT(ActionsOfKind<Branch>(model), testing::SizeIs(1));
  EXPECT_THAT(ActionsOfKind<ReadSize>(model), testing::IsEmpty());
  EXPECT_EQ(model.Outputs()[0].shape, Shape{Index::Symbol("n")});
}

TEST(If, TakesTheArmThatGivesTheDeclaredRank) {
  const auto import = [](const std::string& declared) {
    return ValueOf(ImportText(Cat("(float[3] x, bool a) => (", declared, R"( y) {
      y = If(a) <then_branch = g () => (float[] r) { r = Neg(x) },
                 else_branch = g () => (float[] r) { r = Flatten(x) }>})")));
  };
  EXPECT_EQ(import("float[3]").Outputs()[0].shape, Shape{3});
  const Model flat = import("float[3, 1]");
  EXPECT_EQ(flat.Outputs()[0].shape, (Shape{3, 1}));
  EXPECT_THAT(ToString(ActionsOfKind<Condition>(flat).at(0)), testing::HasSubstr("else_branch"));
}

TEST(Loop, OverAShapeHasNeitherConditionNorLimitAndLeavesWeightsConstant) {
  const Model model = ValueOf(ImportText(R"((float[n, 2] x) => (float[] y) {
    w = Constant<value = float[2] {3.0, 5.0}>()
    yes = Constant<value = bool {1}>()
    n = Shape<end = 1>(x)
    same, y = Loop(n, yes, w) <body = g (int64 i, bool c, float[2] v)
        => (bool d, float[2] u, float[2] scaled) {
      d = Identity(c)
      u = Identity(v)
      row = Gather(x, i)
      scaled = Mul(row, v)
    }>})"));
  const Loop loop = ActionsOfKind<Loop>(model).at(0);
  EXPECT_FALSE(loop.condition || loop.limited);
  EXPECT_THAT(loop.carried, testing::IsEmpty());
  EXPECT_EQ(model.Outputs()[0].shape, (Shape{Index::Symbol("n"), 2}));
}

// Each loop makes its value longer, and so has its body imported twice.
std::string NestedLoops(int depth) {
  std::string nodes = "w = Concat<axis = 0>(v, x)";
  for (int i = 0; i < depth; ++i) {
    nodes = Cat("w = Loop(trips, go, x) <body = g (int64 i, bool c, float[] v)",
                " => (bool c, float[] w) {", nodes, "}>");
  }
  return Cat("(float[2] x, int64 trips, bool go) => (float[] w) {", nodes, "}");
}

// In each branch one arm cannot run, so the other is imported twice.
std::string NestedBranches(int depth) {
  std::string nodes = "r = Neg(x)";
  for (int i = 0; i < depth; ++i) {
    nodes = Cat("r = If(a) <then_branch = g () => (float[] r) {", nodes,
                "}, else_branch = g () => (float[] r) { r = MatMul(x, x) }>");
  }
  return Cat("(float[2, 3] x, bool a) => (float[] r) {", nodes, "}");
}

TEST(Nesting, TakesNoExponentialTimeAndStopsAtTheLimit) {
  EXPECT_THAT(ActionsOfKind<Loop>(ValueOf(ImportText(NestedLoops(kMaxFlowDepth)))),
              testing::SizeIs(kMaxFlowDepth));
  EXPECT_OK(ImportText(NestedBranches(kMaxFlowDepth)));
  EXPECT_THAT(ImportText(NestedLoops(kMaxFlowDepth + 1)), FailsWith("more than 32 deep"));
  EXPECT_THAT(ImportText(NestedBranches(kMaxFlowDepth + 1)), FailsWith("more than 32 deep"));
}

TEST(Subgraphs, MayShadowOuterNames) {
  const Model model = ValueOf(ImportText(R"((float[3] x, float[5] z, bool a) => (float[] y) {
    y = If(a) <then_branch = g () => (float[] x) { x = Neg(z) },
               else_branch = g () => (float[] y) { x = Abs(z) y = Exp(x) }>})"));
  EXPECT_EQ(model.Outputs()[0].shape, Shape{5});
}

TEST(Subgraphs, ThatDoNotFitTheirNodesAreRefused) {
  const auto import = [](const std::string& node) {
    return ImportText(Cat("(float[3] x, int64 n, bool a) => (float[] y) {", node, "}"));
  };
  const std::string arm = "g () => (float[] r) { r = Neg(x) }";
  EXPECT_THAT(import(Cat("y = If(a) <then_branch = ", arm, ">")), FailsWith("'else_branch'"));
  EXPECT_THAT(import(Cat("y = If(x) <then_branch = ", arm, ", else_branch = ", arm, ">")),
              FailsWith("instead of bool"));
  EXPECT_THAT(import(Cat("z, y = If(a) <then_branch = ", arm, ", else_branch = ", arm, ">")),
              FailsWith("has 2 outputs"));
  EXPECT_THAT(import(Cat("y = Loop(n, a, x) <body = ", arm, ">")), FailsWith("too few"));
  EXPECT_THAT(import(Cat("y = Scan(x) <num_scan_inputs = 1, body = ", arm, ">")),
              FailsWith("0 inputs instead of 1"));
  EXPECT_THAT(import("y = SequenceConstruct(x)"), FailsWith("a sequence instead of a tensor"));
  EXPECT_THAT(import("y = SequenceAt(x, n)"), FailsWith("must be a sequence"));
}

TEST(Recurrence, NeedsNoLoopForOneStep) {
  const auto loops = [](const std::string& length) {
    return ActionsOfKind<Loop>(ValueOf(ImportText(
        Cat("(float[", length, ", n, 3] x, float[1, 8, 3] w, float[1, 8, 2] r) => (float[] y) {",
            "y = LSTM(x, w, r)}"))));
  };
  EXPECT_THAT(loops("1"), testing::IsEmpty());
  EXPECT_THAT(loops("t"), testing::SizeIs(1));
}

}  // namespace
}  // namespace whet
