// Files and options as users bring them, good and bad.

#include <filesystem>
#include <fstream>
#include <random>

#include "compiler/onnx/import.h"
#include "tests/compiler/onnx/in_memory.h"
#include "tests/compiler/onnx/onnx_model.h"
#include "tests/status_matchers.h"
#include "tests/temporary_folder.h"

namespace whet {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;

OnnxModel Rectifier(const std::vector<OnnxModel::Dim>& shape) {
  return OnnxModel().Input("x", Type::kF32, shape).Node("Relu", {"x"}, {"y"}).Output("y");
}

Shape OutputShape(const Model& model) {
  return model.program.FindStage(model.program.outputs[0])->tensor.shape;
}

TEST(File, SaysWhatItIsInsteadOfAModel) {
  EXPECT_THAT(ImportInMemory("", {}), FailsWith("empty"));
  EXPECT_THAT(ImportInMemory("<html></html>", {}), FailsWith("not an ONNX model"));
  EXPECT_THAT(ImportInMemory("PK\3\4archive/data.pkl", {}), FailsWith("PyTorch checkpoint"));
  EXPECT_THAT(ImportInMemory("version https://git-lfs.github.com/spec/v1\noid sha256:0\n", {}),
              FailsWith("Git LFS pointer"));
  const std::string whole = Rectifier({2}).bytes();
  EXPECT_THAT(ImportInMemory(whole.substr(0, whole.size() - 2), {}), FailsWith("truncated"));
}

TEST(File, DamageIsBadInputAndNeverACrash) {
  const std::string whole =
      OnnxModel()
          .Input("x", Type::kF32, {1, 4, 5, 5})
          .Weight("w", Noise(Type::kF32, {4, 2, 3, 3}, 1))
          .Weight("shape", I64({0, -1, 2}))
          .Node("Conv", {"x", "w"}, {"c"}, {{"group", 2}, {"pads", Ints{1, 0, 1, 0}}})
          .Node("MaxPool", {"c"}, {"p"}, {{"kernel_shape", Ints{2, 2}}, {"ceil_mode", 1}})
          .Node("Reshape", {"p", "shape"}, {"r"})
          .Node("Softmax", {"r"}, {"y"}, {{"axis", 1}})
          .Output("y")
          .bytes();
  ASSERT_OK(ImportInMemory(whole, {}));
  std::mt19937 random(1);
  for (int i = 0; i < 2000; ++i) {
    std::string damaged = whole;
    damaged[random() % damaged.size()] = static_cast<char>(random() % (i % 2 == 0 ? 12 : 256));
    const absl::Status status = ImportInMemory(damaged, {}).status();
    ASSERT_TRUE(status.ok() || absl::IsInvalidArgument(status)) << status;
  }
}

TEST(File, ListsEveryUnsupportedOperatorWithTheWayOut) {
  const OnnxModel model = OnnxModel()
                              .Input("x", Type::kF32, {4})
                              .Node("Relu", {"x"}, {"r"})
                              .Node("Det", {"r"}, {"a"})
                              .Node("Det", {"a"}, {"b"})
                              .Node("com.microsoft:BeamSearch", {"b"}, {"y"})
                              .Output("y");
  EXPECT_THAT(model.Import(), AllOf(FailsWith("Det, in nodes 'make_a', 'make_b'"),
                                    FailsWith("com.microsoft.BeamSearch, in node 'make_y'"),
                                    FailsWith("as it was exported"), FailsWith("--outputs r")));
  EXPECT_THAT(ValueOf(model.Import({.outputs = {"r"}})).output_names, ElementsAre("r"));
  EXPECT_THAT(model.Import({.outputs = {"q"}}), FailsWith("no tensor 'q'"));
}

TEST(File, ACutModelDropsTheInputsItNoLongerReads) {
  const OnnxModel model =
      Rectifier({2}).Input("z", Type::kF32, {"n"}).Node("Neg", {"z"}, {"w"}).Output("w");
  EXPECT_EQ(ValueOf(model.Import({.outputs = {"y"}})).program.operands.size(), 1);
}

TEST(File, AttributesAreNeverIgnored) {
  const auto with = [](const std::string& op, const OnnxModel::Attributes& attributes) {
    return OnnxModel(18)
        .Input("x", Type::kF32, {2, 2})
        .Node(op, {"x"}, {"y"}, attributes)
        .Output("y")
        .Import();
  };
  EXPECT_THAT(with("Relu", {{"alpha", 0.1}}), FailsWith("'make_y' (Relu): the attribute 'alpha'"));
  EXPECT_THAT(with("ReduceMax", {{"axes", Ints{0}}}),
              FailsWith("'axes' is not supported at opset"));
  EXPECT_THAT(with("Softmax", {{"axis", 0.5}}), FailsWith("wrong type"));
  EXPECT_THAT(with("Softmax", {{"axis", 2}}), FailsWith("no axis 2"));
  EXPECT_THAT(with("Gelu", {{"approximate", "fast"}}), FailsWith("cannot be 'fast'"));
  EXPECT_THAT(with("Cast", {{"to", 14}}), FailsWith("complex64 is not supported"));
}

TEST(File, RefusesMalformedGraphs) {
  const OnnxModel start = OnnxModel().Input("x", Type::kF32, {2}).Output("y");
  const auto with = [&](const std::string& op, const Names& inputs) {
    return OnnxModel(start).Weight("i", I64({1, 2})).Node(op, inputs, {"y"}).Import();
  };
  EXPECT_THAT(with("Add", {"x", "q"}), FailsWith("'q', which nothing defines"));
  EXPECT_THAT(with("Add", {"x", "y"}), FailsWith("depends on itself"));
  EXPECT_THAT(with("Add", {"x"}), FailsWith("input 1 is missing"));
  EXPECT_THAT(with("Add", {"x", "i"}), FailsWith("'x' is f32 but 'i' is i64"));
  EXPECT_THAT(with("Exp", {"i"}), FailsWith("i64 instead of a float"));
  EXPECT_THAT(Rectifier({2}).Node("Neg", {"x"}, {"y"}).Import(), FailsWith("defined twice"));
  EXPECT_THAT(OnnxModel(6).Feed("x", F32({}, {1})).Node("Neg", {"x"}, {"y"}).Output("y").Import(),
              FailsWith("opset 6"));
}

TEST(File, NodesMayBeInAnyOrderAndDeep) {
  constexpr int kDepth = 3001;
  OnnxModel model;
  for (int i = kDepth; i > 0; --i) model.Node("Neg", {Cat("t", i - 1)}, {Cat("t", i)});
  model.Feed("t0", F32({1}, {5})).Output(Cat("t", kDepth));
  EXPECT_THAT(ValuesOf(model.Run()), ElementsAre(-5));
}

TEST(File, RefusesWhatIsOverTheLimits) {
  EXPECT_THAT(Rectifier(std::vector<OnnxModel::Dim>(17, 1)).Import(), FailsWith("rank of 17"));
  EXPECT_THAT(Rectifier({1 << 30, 1 << 30, 1 << 30}).Import(), FailsWith("over the limit"));
}

TEST(File, OutputsMayBeInputsConstantsOrEachOther) {
  const Model model = ValueOf(OnnxModel()
                                  .Input("in/put:0", Type::kF32, {2})
                                  .Input("w", Type::kF32, {2})
                                  .Weight("w", F32({2}, {7, 8}))
                                  .Node("Mul", {"in/put:0", "in/put:0"}, {"square"})
                                  .Node("Identity", {"square"}, {"same"})
                                  .Output("in/put:0")
                                  .Output("w")
                                  .Output("square")
                                  .Output("square")
                                  .Output("same")
                                  .Import());
  EXPECT_THAT(model.output_names, ElementsAre("in/put:0", "w", "square", "square", "same"));
  const std::vector<Array> outputs = ValueOf(RunModel(model, {{"in/put:0", F32({2}, {2, 3})}}));
  EXPECT_THAT(ValuesOf(outputs[0]), ElementsAre(2, 3));
  EXPECT_THAT(ValuesOf(outputs[1]), ElementsAre(7, 8));
  EXPECT_THAT(ValuesOf(outputs[2]), ElementsAre(4, 9));
  EXPECT_THAT(ValuesOf(outputs[3]), ElementsAre(4, 9));
  EXPECT_THAT(ValuesOf(outputs[4]), ElementsAre(4, 9));
}

TEST(Dimensions, OptionsMustNameSomething) {
  const OnnxModel model = Rectifier({"batch", 3});
  EXPECT_THAT(model.Import({.bound = {{"bacth", 1}}}), FailsWith("'bacth'; it has 'batch'"));
  EXPECT_THAT(model.Import({.shapes = {{"z", {1, 3}}}}), FailsWith("no input 'z'; it has 'x'"));
  EXPECT_THAT(model.Import({.shapes = {{"x", {1}}}}), FailsWith("rank"));
  EXPECT_THAT(model.Import({.bound = {{"batch", 2}}, .shapes = {{"x", {1, 3}}}}),
              FailsWith("disagree"));
  EXPECT_THAT(
      model.Import({.bound = {{"batch", 2 * Index::Symbol("n")}}, .ranges = {{"n", {{1, 4}}}}}),
      FailsWith("whole dimension"));
}

TEST(Dimensions, AShapeBindsTheNamesItCovers) {
  const OnnxModel model = OnnxModel()
                              .Input("a", Type::kF32, {"n"})
                              .Input("b", Type::kF32, {"n + 1"})
                              .Node("Concat", {"a", "b"}, {"y"}, {{"axis", 0}})
                              .Output("y");
  EXPECT_EQ(OutputShape(ValueOf(model.Import({.shapes = {{"a", {3}}}}))), Shape{7});
  const Model ranged = ValueOf(model.Import({.ranges = {{"n", {{0, 9}}}}}));
  EXPECT_EQ(OutputShape(ranged), Shape{2 * Index::Symbol("n") + 1});
  EXPECT_EQ(ranged.dimensions.at("n").range, (Range{0, 9}));
}

class ExternalDataTest : public testing::Test {
 protected:
  fs::path Place(const std::string& name) const {
    fs::create_directories(fs::path(root_ / name).parent_path());
    return root_ / name;
  }

  // The floats 1 and 2, after `offset` bytes of nothing.
  void WriteData(const std::string& name, int64_t offset = 0) const {
    std::ofstream file(Place(name), std::ios::binary);
    file.seekp(offset).write(reinterpret_cast<const char*>(F32({2}, {1, 2}).data()), 8);
  }

  void WriteModel(const std::string& name, const std::string& location, int64_t offset = 0) const {
    std::ofstream(Place(name), std::ios::binary)
        << OnnxModel()
               .ExternalWeight("w", Type::kF32, {2},
                               {{"location", location}, {"offset", Cat(offset)}})
               .Output("w")
               .bytes();
  }

  absl::StatusOr<Values> Load(const std::string& name) const {
    WHET_ASSIGN_OR_RETURN(const importer::File file, importer::ReadFile(root_ / name));
    WHET_ASSIGN_OR_RETURN(const Model model, ImportOnnxFile(file, {}));
    return ValuesOf(model.weights.at("w"));
  }

  TemporaryFolder root_;
};

TEST_F(ExternalDataTest, IsReadAtAnyOffset) {
  for (const int64_t offset : {int64_t{0}, int64_t{3}, int64_t{5} << 30}) {
    WriteData("m/sub/data", offset);
    WriteModel("m/model.onnx", "sub/data", offset);
    EXPECT_THAT(ValueOf(Load("m/model.onnx")), ElementsAre(1, 2)) << offset;
  }
}

TEST_F(ExternalDataTest, IsFoundThroughTheLinksOfAHuggingFaceCache) {
  WriteData("blobs/1111");
  WriteModel("blobs/2222", "model.onnx_data");
  fs::create_symlink("../../blobs/1111", Place("snapshots/main/model.onnx_data"));
  fs::create_symlink("../../blobs/2222", Place("snapshots/main/model.onnx"));
  EXPECT_THAT(ValueOf(Load("snapshots/main/model.onnx")), ElementsAre(1, 2));
}

TEST_F(ExternalDataTest, StaysInsideTheModelsFolder) {
  WriteData("m2/data");
  fs::create_symlink("../m2/data", Place("m/link"));
  fs::create_symlink("../m2", Place("m/folder"));
  for (const std::string& location :
       Names{"../m2/data", "a/../../m2/data", root_ / "m2/data", "link", "folder/data"}) {
    WriteModel("m/model.onnx", location);
    EXPECT_THAT(Load("m/model.onnx"), FailsWith("outside the model's folder")) << location;
  }
}

TEST_F(ExternalDataTest, SaysWhatIsMissing) {
  EXPECT_THAT(Load("model.onnx"), FailsWith("No such file"));
  WriteModel("model.onnx", "data", 4);
  EXPECT_THAT(Load("model.onnx"), FailsWith("external data 'data': No such file"));
  WriteData("data");
  EXPECT_THAT(Load("model.onnx"), FailsWith("truncated"));
  EXPECT_THAT(Load("."), FailsWith("not a regular file"));
}

}  // namespace
}  // namespace whet
