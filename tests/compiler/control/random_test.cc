// Random graphs with loops, branches and free sizes, compiled and compared with the reference.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "compiler/artifact/executable.h"
#include "compiler/artifact/library.h"
#include "compiler/ir/reference/evaluate_model.h"
#include "tests/compiler/artifact/build_library.h"
#include "tests/compiler/artifact/test_models.h"
#include "tests/compiler/control/onnx_text.h"

namespace whet {
namespace {

// Writes a graph whose tensors all have three columns, and any number of rows.
class GraphWriter {
 public:
  explicit GraphWriter(int seed) : random_(seed) {}

  std::string Write() {
    Visible visible = {.matrices = {{"x", 0}, {"z", 1}}, .counts = {"trips", "two"}};
    rows_ = 2;
    const Matrix first = Nodes(visible, 0);
    const Matrix second = Control(visible, 0);
    return Cat(R"((float[n, 3] x, float[m, 3] z, int64 trips, bool flag) => (float[] a, float[] b) {
      w = Constant<value = float[3, 3] {0.5, -0.3, 0.2, 0.1, 0.7, -0.6, -0.4, 0.2, 0.3}>()
      zero = Constant<value = int64 {0}>()
      two = Constant<value = int64 {2}>()
      endless = Constant<value = int64 {9223372036854775807}>()
      first = Constant<value = int64[1] {0}>()
      second = Constant<value = int64[1] {1}>()
      end = Constant<value = int64[1] {1000}>()
      yes = Constant<value = bool {1}>()
      cell = Unsqueeze(w, first)
      )",
               text_, "a = Identity(", first.name, ") b = Identity(", second.name, ")}");
  }

 private:
  struct Matrix {
    std::string name;
    int rows;  // Matrices with the same number here have as many rows as each other.
  };
  struct Visible {
    std::vector<Matrix> matrices;
    std::vector<std::string> counts;  // Small integers.
  };

  int Below(size_t count) { return static_cast<int>(random_() % count); }
  std::string Name() { return Cat("t", ++names_); }

  template <typename... Parts>
  std::string Node(const Parts&... parts) {
    std::string name = Name();
    text_ += Cat(name, " = ", parts..., "\n");
    return name;
  }

  // The latest is the most likely.
  Matrix Pick(const Visible& visible) {
    return Below(2) == 0 ? visible.matrices.back()
                         : visible.matrices[Below(visible.matrices.size())];
  }
  std::string Count(const Visible& visible) { return visible.counts[Below(visible.counts.size())]; }
  std::string RowCount(const Matrix& x) {
    return Node("Gather(", Node("Shape(", x.name, ")"), ", zero)");
  }
  std::string Row(const Matrix& x) {
    return Node("Tanh(", Node("ReduceSum(", x.name, ", first)"), ")");
  }
  Matrix Flattened(const std::string& stack) {
    return {Node("Flatten<axis = 2>(", stack, ")"), rows_++};
  }

  std::string Condition(const Visible& visible) {
    const int kind = Below(6);
    if (kind < 2) return kind == 0 ? "yes" : "flag";
    const std::string number = kind < 4 ? RowCount(Pick(visible)) : Count(visible);
    return Node("Cast<to = 9>(", Node("Mod(", number, ", two)"), ")");
  }

  Matrix Plain(const Visible& visible) {
    const Matrix x = Pick(visible);
    const Matrix y = Pick(visible);
    switch (Below(6)) {
      case 0:
        return {Node("Tanh(", Node("MatMul(", x.name, ", w)"), ")"), x.rows};
      case 1:
        return {Node("Concat<axis = 0>(", x.name, ", ", Row(y), ")"), rows_++};
      case 2:
        return {Node("Slice(", x.name, ", second, end)"), rows_++};
      case 3: {
        const std::string factor = Node("Cos(", Node("Cast<to = 1>(", Count(visible), ")"), ")");
        return {Node("Mul(", x.name, ", ", factor, ")"), x.rows};
      }
      default:
        return {Node("Sub(", x.name, ", ", x.rows == y.rows ? y.name : Row(y), ")"), x.rows};
    }
  }

  Matrix Nodes(Visible& visible, int depth) {
    for (int count = 1 + Below(3); count > 0; --count) {
      const bool nests = depth < 3 && Below(2 + depth) == 0;
      visible.matrices.push_back(nests ? Control(visible, depth) : Plain(visible));
    }
    return visible.matrices.back();
  }

  Matrix Control(const Visible& visible, int depth) {
    const int kind = Below(8);
    if (kind < 3) return If(visible, depth);
    if (kind < 6) return Loop(visible, depth);
    return kind == 6 ? Scan(visible, depth) : Recurrence(visible);
  }

  Matrix If(const Visible& visible, int depth) {
    const std::string condition = Condition(visible);
    const std::string result = Name();
    text_ += Cat(result, " = If(", condition, ") <");
    std::vector<int> rows;
    for (const char* arm : {"then_branch", ", else_branch"}) {
      const std::string output = Name();
      text_ += Cat(arm, " = g () => (float[] ", output, ") {\n");
      Visible inner = visible;
      const Matrix value = Below(4) == 0 ? Pick(inner) : Nodes(inner, depth + 1);
      text_ += Cat(output, " = Identity(", value.name, ")}");
      rows.push_back(value.rows);
    }
    text_ += ">\n";
    return {result, rows[0] == rows[1] ? rows[0] : rows_++};
  }

  // It carries one matrix that keeps its rows and one that need not, and collects a third.
  Matrix Loop(Visible visible, int depth) {
    const Matrix steady = Pick(visible);
    const Matrix changing = Pick(visible);
    const std::string trips = Count(visible);
    const std::string limit = Count(visible);
    const bool stops = Below(2) == 0;
    const std::string go = stops ? Condition(visible) : "yes";
    const std::string id = Name();
    text_ += Cat(id, "a, ", id, "b, ", id, "c = Loop(", stops && Below(2) == 0 ? "endless" : trips,
                 ", ", go, ", ", steady.name, ", ", changing.name, ") <body = g (int64 ", id,
                 "i, bool ", id, "go, float[] ", id, "p, float[] ", id, "q) => (bool ", id,
                 "on, float[] ", id, "p2, float[] ", id, "q2, float[] ", id, "r) {\n");
    visible.counts.push_back(Cat(id, "i"));
    visible.matrices.push_back({Cat(id, "p"), steady.rows});
    visible.matrices.push_back({Cat(id, "q"), rows_++});
    const Matrix value = Nodes(visible, depth + 1);
    const std::string row = Row(value);
    text_ += Cat(id, "p2 = Add(", id, "p, ", row, ")\n");
    text_ += Cat(id, "q2 = Tanh(", value.name, ")\n");
    text_ += Cat(id, "r = Identity(", Below(2) == 0 ? row : Cat(id, "p2"), ")\n");
    text_ +=
        Cat(id, "on = ", stops ? Cat("Less(", id, "i, ", limit, ")") : "Identity(yes)", "}>\n");
    const Matrix all = Below(2) == 0 ? Flattened(Cat(id, "c")) : Matrix{Cat(id, "b"), rows_++};
    return Below(3) == 0 ? Matrix{Node("Add(", id, "a, ", Row(all), ")"), steady.rows} : all;
  }

  Matrix Scan(Visible visible, int depth) {
    const Matrix whole = Pick(visible);
    const std::string initial = Row(Pick(visible));
    const std::string rows = Node("Unsqueeze(", whole.name, ", second)");
    const std::string id = Name();
    text_ += Cat(id, "a, ", id, "b = Scan(", initial, ", ", rows,
                 ") <num_scan_inputs = 1, scan_input_directions = [", Below(2),
                 "], body = g (float[1, 3] ", id, "s, float[1, 3] ", id, "e) => (float[1, 3] ", id,
                 "s2, float[1, 3] ", id, "o) {\n");
    visible.matrices.push_back({Node("Add(", id, "s, ", id, "e)"), rows_++});
    const std::string row = Row(Nodes(visible, depth + 1));
    text_ += Cat(id, "s2 = Sub(", row, ", ", id, "e)\n", id, "o = Identity(", row, ")}>\n");
    return {Node("Add(", Flattened(Cat(id, "b")).name, ", ", id, "a)"), whole.rows};
  }

  Matrix Recurrence(const Visible& visible) {
    const Matrix x = Pick(visible);
    const std::string steps = Node("Unsqueeze(", x.name, ", second)");
    const std::string all =
        Node("RNN<hidden_size = 3, direction = \"", Below(2) == 0 ? "forward" : "reverse", "\">(",
             steps, ", cell, cell)");
    return {Node("Flatten<axis = 3>(", all, ")"), x.rows};
  }

  std::mt19937 random_;
  std::string text_;
  int names_ = 0;
  int rows_ = 0;
};

Array IntegerScalar(Type type, int64_t value) {
  Array array(type, {});
  array.SetInteger(0, value);
  return array;
}

void ExpectSameValues(const std::vector<Array>& got, const std::vector<Array>& want) {
  ASSERT_EQ(got.size(), want.size());
  for (size_t i = 0; i < want.size(); ++i) {
    ASSERT_EQ(got[i].shape(), want[i].shape()) << "output " << i;
    for (int64_t k = 0; k < want[i].size(); ++k) {
      ASSERT_NEAR(got[i].GetReal(k), want[i].GetReal(k), 2e-3) << "output " << i << " at " << k;
    }
  }
}

class RandomFlow : public testing::TestWithParam<int> {};

TEST_P(RandomFlow, AgreesWithTheReference) {
  const int seed = GetParam();
  const std::string text = GraphWriter(seed).Write();
  SCOPED_TRACE(text);
  const Model model = ValueOf(ImportText(text));
  const Target target = HostTarget(1 + seed % 2);
  const Partition partition = ValueOf(PartitionGraph(model.program, model.dimensions));
  const Plan plan = MakePlan(partition, model.dimensions, target, {});
  const Executable executable = ValueOf(CompileExecutable(model, partition, plan, target, {}));
  const Array packed(Type::kU8, {executable.packing.bytes()});
  EXPECT_OK(executable.packing.Bake(executable.weights, [&](int64_t offset, const Array& value) {
    std::copy_n(value.data(), value.byte_size(), packed.data() + offset);
  }));
  const Library library = ValueOf(Library::Load(executable, packed.data()));
  Session session = ValueOf(Session::Start(library));

  std::mt19937 random(seed);
  const auto below = [&](int count) { return static_cast<int>(random() % count); };
  for (int run = 0; run < 6; ++run) {
    const std::vector<Array> inputs = {
        RandomArray({below(6), 3}, run), RandomArray({1 + below(3), 3}, seed),
        IntegerScalar(Type::kI64, below(4)), IntegerScalar(Type::kBool, run % 2)};
    const Arrays named = {
        {"x", inputs[0]}, {"z", inputs[1]}, {"trips", inputs[2]}, {"flag", inputs[3]}};
    SCOPED_TRACE(Cat("run ", run));
    ExpectSameValues(ValueOf(session.Run(inputs)), ValueOf(EvaluateModel(model, named)));
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomFlow, testing::Range(0, 32));

}  // namespace
}  // namespace whet
