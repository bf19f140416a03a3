#include "compiler/onnx/import.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "compiler/ir/verify.h"
#include "compiler/onnx/builder.h"
#include "compiler/onnx/compose.h"
#include "compiler/onnx/file.h"
#include "compiler/onnx/inputs.h"
#include "compiler/onnx/operators/operators.h"
#include "compiler/onnx/order.h"
#include "compiler/onnx/sizes/rules.h"

namespace whet::importer {
namespace {

constexpr int kOldestOpset = 7;
constexpr int kNewestOpset = 29;

absl::Status CheckOpset(int64_t opset) {
  if (opset >= kOldestOpset && opset <= kNewestOpset) return absl::OkStatus();
  return BadInput("the model uses opset ", opset, ", and opsets ", kOldestOpset, " to ",
                  kNewestOpset, " are supported; convert it with onnx.version_converter");
}

// A whole model keeps inputs that it ignores, since its callers pass them. A model that is cut with
// --outputs drops them.
std::vector<FileInput> NeededInputs(const File& file, const ModelOptions& options,
                                    const std::vector<const FileNode*>& nodes) {
  std::vector<FileInput> inputs = file.inputs;
  if (options.outputs.empty()) return inputs;
  absl::flat_hash_set<std::string> read(options.outputs.begin(), options.outputs.end());
  for (const FileNode* node : nodes) read.insert(node->inputs.begin(), node->inputs.end());
  std::erase_if(inputs, [&](const FileInput& input) { return !read.contains(input.name); });
  return inputs;
}

// Exporters store sizes and the scalars of formulas as initializers too. Passes need to see those
// as literals. Only the value distinguishes such a float from a learned one: it is an epsilon, a
// mask, or a small whole number or its reciprocal, square root or fourth root.
bool IsPartOfFormula(const Array& initializer) {
  if (initializer.type() == Type::kI64) return true;
  if (!initializer.shape().empty()) return false;
  if (!IsFloat(initializer.type())) return true;
  const double size = std::abs(initializer.GetReal(0));
  if (!(size > 1e-4 && size < 1e4)) return true;
  return std::ranges::any_of(std::array{1, 2, 4}, [&](int exponent) {
    const double power = std::pow(std::max(size, 1 / size), exponent);
    return power < 1025 && std::abs(power - std::round(power)) < 1e-6 * power;
  });
}

class Translator {
 public:
  Translator(const File& file, Builder& builder) : file_(file), builder_(builder) {}

  void Define(const std::string& name, const Tensor& tensor) { tensors_[name] = tensor; }

  // The node's operator is supported, and the nodes that it reads have been added.
  absl::Status AddNode(const FileNode& description) {
    Inputs inputs(description.inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (description.inputs[i].empty()) continue;
      WHET_ASSIGN_OR_RETURN(inputs[i], Find(description.inputs[i]));
    }
    builder_.SetNode(description.name.empty() ? description.outputs[0] : description.name);
    WHET_ASSIGN_OR_RETURN(const Inputs outputs,
                          ImportNode(description, description.opset, inputs, builder_));
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (const std::optional<Tensor>& output = outputs[i]) {
        tensors_[description.outputs[i]] = *output;
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Model> Finish(const std::vector<std::string>& names) {
    std::vector<Tensor> outputs;
    for (const std::string& name : names) {
      WHET_ASSIGN_OR_RETURN(outputs.emplace_back(), Find(name));
    }
    return builder_.Finish(outputs);
  }

 private:
  absl::StatusOr<Tensor> Find(const std::string& name) {
    if (const auto found = tensors_.find(name); found != tensors_.end()) return found->second;
    const StoredTensor& stored = file_.initializers.at(name);
    if (!stored.ok()) return Annotate(stored.status(), Cat("initializer ", Quoted(name)));
    return tensors_[name] = builder_.AddConstant(name, *stored, !IsPartOfFormula(*stored));
  }

  const File& file_;
  Builder& builder_;
  absl::flat_hash_map<std::string, Tensor> tensors_;  // By their names in the file.
};

absl::StatusOr<Model> Translate(const File& file, const ModelOptions& options) {
  const std::vector<std::string>& outputs =
      options.outputs.empty() ? file.outputs : options.outputs;
  if (outputs.empty()) return BadInput("the model has no outputs");
  WHET_ASSIGN_OR_RETURN(const std::vector<const FileNode*> nodes, OrderNodes(file, outputs));
  if (!nodes.empty()) WHET_RETURN_IF_ERROR(CheckOpset(file.opset));
  const std::vector<FileInput> needed = NeededInputs(file, options, nodes);
  WHET_RETURN_IF_ERROR(CheckRanksAreKnown(needed, options, [&](const ModelOptions& guessed) {
    return Translate(file, guessed).status();
  }));
  WHET_ASSIGN_OR_RETURN(const BoundInputs inputs, BindInputs(file, needed, options));

  const auto translate = [&](Builder& builder,
                             const std::vector<Tensor>& seen) -> absl::StatusOr<Model> {
    Translator translator(file, builder);
    for (size_t i = 0; i < seen.size(); ++i) translator.Define(inputs.tensors[i].name, seen[i]);
    for (const FileNode* node : nodes) {
      const absl::Status status = translator.AddNode(*node);
      if (!status.ok()) return Annotate(status, DescribeNode(*node));
    }
    return translator.Finish(outputs);
  };
  WHET_ASSIGN_OR_RETURN(Model model, TranslateWithRules(inputs, translate));
  model.output_names = outputs;
  model.data_files = file.data_files;
  WHET_RETURN_IF_ERROR(Verify(model.program, RangesOf(model.dimensions)));
  return model;
}

}  // namespace
}  // namespace whet::importer

namespace whet {

absl::StatusOr<Model> ImportOnnxFile(const importer::File& file, const ModelOptions& options) {
  return importer::Translate(file, options);
}

}  // namespace whet
