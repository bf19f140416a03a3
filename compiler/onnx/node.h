// One node of the file, as the function that imports its operator sees it.
//
// To keep operators short, a malformed attribute or a stage that breaks a limit does not stop them:
// they get a placeholder, and Finish reports the first such failure.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/onnx/builder.h"
#include "compiler/onnx/file.h"
#include "compiler/onnx/shapes.h"
#include "proto/status.h"

namespace whet::importer {

class Node {
 public:
  // `inputs` fit the operator's signature, and some output has a name.
  Node(const FileNode& node, int64_t opset, std::vector<std::optional<Tensor>> inputs,
       Builder& builder);

  const FileNode& description() const { return node_; }
  // The name that users know it by: its own, or else that of its first output.
  const std::string& name() const;
  // A name for a tensor or a symbol that plays this role in it.
  std::string PartName(std::string_view role) const;
  int64_t opset() const { return opset_; }
  Builder& builder() const { return builder_; }
  const SymbolRanges& ranges() const { return builder_.ranges(); }

  // Inputs.
  bool has_input(int position) const;
  const Tensor& input(int position) const;
  std::vector<Tensor> inputs() const;
  // From now on the input is this one, such as conditions.h makes of it.
  void ReplaceInput(int position, Tensor tensor) { inputs_.at(position) = std::move(tensor); }

  // The elements of an input that must be known when compiling.
  absl::StatusOr<std::vector<Expr>> Known(int position) const;
  absl::StatusOr<std::vector<double>> Reals(int position) const;
  // The elements of an input that decides a shape. Those that only a run can work out are given as
  // formulas of computed symbols, and the run fails if one of those elements is negative.
  absl::StatusOr<Shape> Extents(int position) const;
  // The same where any element may be negative.
  absl::StatusOr<Shape> Integers(int position) const;
  // Integers that were an attribute before opset `since` and are an input from then on.
  absl::StatusOr<std::optional<Shape>> List(const std::string& attribute, int position, int since);

  // Attributes. Asking for one is what marks it as understood.
  template <typename T>
  std::optional<T> Find(const std::string& name) {
    const auto found = node_.attributes.find(name);
    if (found == node_.attributes.end()) return std::nullopt;
    consumed_.insert(name);
    if (const T* value = std::get_if<T>(&found->second)) return *value;
    failure_.Update(BadInput("the attribute ", Quoted(name), " has the wrong type"));
    return std::nullopt;
  }
  int64_t Int(const std::string& name, int64_t fallback);
  bool Flag(const std::string& name, bool fallback = false);
  double Real(const std::string& name, float fallback);
  // One of `choices`; the first by default.
  std::string_view Choice(const std::string& name, const std::vector<std::string_view>& choices);
  // For an attribute that makes no difference to inference on the supported types.
  void Ignore(const std::string& name) { consumed_.insert(name); }
  // The attribute "axis", counted from the front. Without a fallback it is required.
  absl::StatusOr<int> Axis(int rank, std::optional<int64_t> fallback);

  // Adds an intermediate stage. `role` goes into its name.
  Tensor Stage(std::string_view role, Type type, const Shape& shape, const Body& body);
  // The same with an extent of 1 for each axis that `body` does not depend on, to be read by Load.
  Tensor NarrowStage(std::string_view role, Type type, const Shape& shape, const Body& body);

  // Whether something has failed, after which new stages are only placeholders.
  bool failed() const { return !failure_.ok(); }
  const absl::Status& failure() const { return failure_; }

  // Outputs. One that the node does not ask for is dropped.
  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  bool wants_output(int position) const;
  absl::Status Result(Type type, const Shape& shape, const Body& body, int position = 0);
  absl::Status Forward(const Tensor& tensor, int position = 0);
  absl::Status Constant(const Array& array);
  // The facts of an output, for the operator to add to. REQUIRES: the output has been set.
  Facts& result_facts(int position = 0);
  // Says that the outputs are the result of a quantised product.
  void MarkApproximate() { approximate_ = true; }

  // The outputs, given what the operator returned.
  absl::StatusOr<std::vector<std::optional<Tensor>>> Finish(const absl::Status& status);

 private:
  const FileNode& node_;
  int64_t opset_;
  std::vector<std::optional<Tensor>> inputs_;
  std::vector<std::optional<Tensor>> outputs_;
  Builder& builder_;
  std::set<std::string> consumed_;
  absl::Status failure_;
  bool approximate_ = false;
};

// `axis`, which may count from the back, counted from the front.
absl::StatusOr<int> NormalizeAxis(const Extent& axis, int rank);
// The same for each of some distinct axes.
absl::StatusOr<std::vector<int>> NormalizeAxes(const Shape& axes, int rank);
// begin, begin + 1, ... up to `end`.
std::vector<int> AxisRange(int begin, int end);
absl::Status CheckRank(const Tensor& tensor, int lowest, std::optional<int> highest = std::nullopt);
absl::Status CheckShape(const Tensor& tensor, const Shape& shape);

}  // namespace whet::importer
