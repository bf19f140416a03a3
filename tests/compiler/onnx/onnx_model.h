// Writes ONNX models for tests, and runs them through the importer and the reference evaluator.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/ir/model.h"

namespace whet {

using Ints = std::vector<int64_t>;
using Values = std::vector<double>;
using Names = std::vector<std::string>;

Array ArrayWith(Type type, const Ints& shape, const Values& values);
inline Array F32(const Ints& shape, const Values& values) {
  return ArrayWith(Type::kF32, shape, values);
}
Array I64(const Ints& values);
inline Array ScalarI64(int64_t value) { return I64({value}).Reshaped({}); }
// 0, 1, 2, ...
Array Counting(const Ints& shape, Type type = Type::kF32);
// Floats from -1 to 1, or integers over the type's whole range.
Array Noise(Type type, const Ints& shape, int seed);
Values ValuesOf(const Array& array);

class OnnxModel {
 public:
  using Attributes =
      std::map<std::string, std::variant<int, double, std::string, Ints, Values, Array>>;
  // A size, or a name. An empty name leaves the dimension unset.
  using Dim = std::variant<int64_t, std::string>;

  explicit OnnxModel(int opset = 20);

  OnnxModel& Input(const std::string& name, Type type, const std::vector<Dim>& shape);
  // An input, with the value that Run gives it.
  OnnxModel& Feed(const std::string& name, const Array& value);
  OnnxModel& Weight(const std::string& name, const Array& value);
  OnnxModel& ExternalWeight(const std::string& name, Type type, const Ints& shape,
                            const std::map<std::string, std::string>& fields);
  // `op` may be "domain:name".
  OnnxModel& Node(const std::string& op, const Names& inputs, const Names& outputs,
                  const Attributes& attributes = {});
  OnnxModel& Output(const std::string& name);

  const std::string& bytes() const { return bytes_; }
  absl::StatusOr<Model> Import(const ModelOptions& options = {}) const;
  // The first output, for the values given to Feed.
  Array Run() const;

 private:
  std::string bytes_;
  Arrays fed_;
};

// The outputs, in order. Takes the symbols' values from the inputs' shapes.
absl::StatusOr<std::vector<Array>> RunModel(const Model& model, const Arrays& inputs);

// A folder in the layout of the standard's test cases.
struct OnnxCase {
  std::string model;  // With the inputs that decide shapes made constant.
  Arrays inputs;
  std::vector<Array> outputs;
};
absl::StatusOr<OnnxCase> ReadOnnxCase(const std::filesystem::path& folder);

}  // namespace whet
