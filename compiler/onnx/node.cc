#include "compiler/onnx/node.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "compiler/ir/limits.h"
#include "compiler/onnx/computed/elements.h"
#include "compiler/onnx/refusal.h"

namespace whet::importer {
namespace {

const std::string& FirstOutput(const FileNode& node) {
  return *std::ranges::find_if_not(node.outputs, &std::string::empty);
}

}  // namespace

Node::Node(const FileNode& node, int64_t opset, std::vector<std::optional<Tensor>> inputs,
           Builder& builder)
    : node_(node),
      opset_(opset),
      inputs_(std::move(inputs)),
      outputs_(node.outputs.size()),
      builder_(builder) {}

const std::string& Node::name() const {
  return node_.name.empty() ? FirstOutput(node_) : node_.name;
}

std::string Node::PartName(std::string_view role) const {
  return Cat(FirstOutput(node_), "/", role);
}

bool Node::has_input(int position) const {
  return position < std::ssize(inputs_) && inputs_[position].has_value();
}

const Tensor& Node::input(int position) const {
  const std::optional<Tensor>& tensor = inputs_.at(position);
  WHET_CHECK(tensor.has_value(), node_.op, " reads an input that its signature does not require");
  return *tensor;
}

std::vector<Tensor> Node::inputs() const {
  std::vector<Tensor> given;
  for (const std::optional<Tensor>& tensor : inputs_) {
    if (tensor) given.push_back(*tensor);
  }
  return given;
}

absl::StatusOr<std::vector<Expr>> Node::Known(int position) const {
  const Tensor& tensor = input(position);
  if (auto elements = DerivedElements(builder_, tensor)) return *std::move(elements);
  const std::string name = Quoted(node_.inputs[position]);
  if (NumericBounds(ElementCount(tensor.shape), ranges()).lowest > kMaxNodeArity) {
    return BadInput(name, " has too many elements");
  }
  if (builder_.facts(tensor).constant) {
    return Refusal(name, " must be known when compiling, but cannot be worked out. If it depends ",
                   "on a range, give that dimension one size with --dim NAME=N");
  }
  return Refusal(name, " must be known when compiling, but depends on the model's inputs. Make ",
                 "it a constant, or cut the model before this node with --outputs");
}

absl::StatusOr<Shape> Node::Extents(int position) const {
  return ElementsAsExtents(builder_, input(position), Reading::kSize);
}

absl::StatusOr<Shape> Node::Integers(int position) const {
  return ElementsAsExtents(builder_, input(position), Reading::kSigned);
}

absl::StatusOr<std::vector<double>> Node::Reals(int position) const {
  WHET_ASSIGN_OR_RETURN(const std::vector<Expr> elements, Known(position));
  std::vector<double> reals;
  for (const Expr& element : elements) {
    if (element->op != Op::kLiteral) {
      return Refusal(Quoted(node_.inputs[position]), " must not depend on a range of sizes; ",
                     "give the dimension one size with --dim NAME=N");
    }
    reals.push_back(Cast(Type::kF64, element)->real);
  }
  return reals;
}

absl::StatusOr<std::optional<Shape>> Node::List(const std::string& attribute, int position,
                                                int since) {
  if (has_input(position)) {
    if (opset_ < since) return BadInput(attribute, " is an input only from opset ", since);
    WHET_ASSIGN_OR_RETURN(Shape extents, Integers(position));
    return std::optional(std::move(extents));
  }
  const auto values = opset_ < since ? Find<std::vector<int64_t>>(attribute) : std::nullopt;
  if (!values) return std::optional<Shape>();
  if (std::ssize(*values) > kMaxNodeArity) return BadInput(attribute, " has too many elements");
  return std::optional(Shape(values->begin(), values->end()));
}

int64_t Node::Int(const std::string& name, int64_t fallback) {
  return Find<int64_t>(name).value_or(fallback);
}

bool Node::Flag(const std::string& name, bool fallback) { return Int(name, fallback ? 1 : 0) != 0; }

double Node::Real(const std::string& name, float fallback) {
  return Find<double>(name).value_or(fallback);
}

std::string_view Node::Choice(const std::string& name,
                              const std::vector<std::string_view>& choices) {
  const std::string value = Find<std::string>(name).value_or("");
  if (value.empty()) return choices[0];
  const auto choice = std::ranges::find(choices, value);
  if (choice != choices.end()) return *choice;
  failure_.Update(BadInput(name, " cannot be ", Quoted(value)));
  return choices[0];
}

absl::StatusOr<int> Node::Axis(int rank, std::optional<int64_t> fallback) {
  std::optional<int64_t> axis = Find<int64_t>("axis");
  if (!axis) axis = fallback;
  if (!axis) return BadInput("the attribute 'axis' is missing");
  return NormalizeAxis(*axis, rank);
}

Tensor Node::Stage(std::string_view role, Type type, const Shape& shape, const Body& body) {
  const std::string name = PartName(role);
  if (failure_.ok()) {
    absl::StatusOr<Tensor> stage = builder_.AddStage(name, type, shape, body);
    if (stage.ok()) return *std::move(stage);
    failure_ = stage.status();
  }
  return {name, type, shape};
}

Tensor Node::NarrowStage(std::string_view role, Type type, const Shape& shape, const Body& body) {
  Shape narrow = shape;
  if (failure_.ok() && !IsEmpty(shape)) {
    const whet::Stage probe = MakeStage("", shape, body);
    const std::set<Var> used = FreeVars(probe.body);
    for (size_t i = 0; i < shape.size(); ++i) {
      if (!used.contains(probe.axes[i])) narrow[i] = 1;
    }
  }
  return Stage(role, type, narrow, body);
}

bool Node::wants_output(int position) const {
  return position < output_count() && !node_.outputs[position].empty();
}

absl::Status Node::Result(Type type, const Shape& shape, const Body& body, int position) {
  if (!failure_.ok() || !wants_output(position)) return failure_;
  WHET_ASSIGN_OR_RETURN(outputs_[position],
                        builder_.AddStage(node_.outputs[position], type, shape, body));
  return absl::OkStatus();
}

absl::Status Node::Forward(const Tensor& tensor, int position) {
  if (!failure_.ok() || !wants_output(position)) return failure_;
  // Where an exporter has merged equal weights, the name after the Identity is the one users know.
  const Facts& facts = builder_.facts(tensor);
  outputs_[position] =
      facts.array ? builder_.AddConstant(node_.outputs[position], *facts.array, facts.learned)
                  : tensor;
  return absl::OkStatus();
}

absl::Status Node::Constant(const Array& array) {
  outputs_[0] = builder_.AddConstant(node_.outputs[0], array, /*learned=*/array.size() > 1);
  return absl::OkStatus();
}

Facts& Node::result_facts(int position) {
  const std::optional<Tensor>& result = outputs_[position];
  WHET_CHECK(result.has_value(), node_.op, " has no result yet");
  return builder_.mutable_facts(*result);
}

absl::StatusOr<std::vector<std::optional<Tensor>>> Node::Finish(const absl::Status& status) {
  WHET_RETURN_IF_ERROR(failure_);
  WHET_RETURN_IF_ERROR(status);
  for (const auto& [name, value] : node_.attributes) {
    if (!consumed_.contains(name)) {
      return Refusal("the attribute ", Quoted(name), " is not supported at opset ", opset_);
    }
  }
  for (int i = 0; i < output_count(); ++i) {
    if (wants_output(i) && !outputs_[i]) {
      return Refusal("the output ", Quoted(node_.outputs[i]), " is not supported");
    }
  }
  if (approximate_) result_facts().approximate = true;
  return std::move(outputs_);
}

absl::StatusOr<int> NormalizeAxis(const Extent& axis, int rank) {
  if (!axis.is_constant()) {
    return Refusal("an axis must be known when compiling, but this one depends on the model's ",
                   "inputs. Make it a constant, or cut the model before this node with --outputs");
  }
  const int64_t value = axis.constant_term();
  if (value < -rank || value >= rank) {
    return BadInput("there is no axis ", axis.ToString(), " at rank ", rank);
  }
  return static_cast<int>(value < 0 ? value + rank : value);
}

absl::StatusOr<std::vector<int>> NormalizeAxes(const Shape& axes, int rank) {
  std::vector<int> normal;
  for (const Extent& given : axes) {
    WHET_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given, rank));
    if (std::ranges::count(normal, axis) > 0) return BadInput("axis ", axis, " is named twice");
    normal.push_back(axis);
  }
  return normal;
}

std::vector<int> AxisRange(int begin, int end) {
  std::vector<int> axes(end - begin);
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

absl::Status CheckRank(const Tensor& tensor, int lowest, std::optional<int> highest) {
  if (Rank(tensor) >= lowest && Rank(tensor) <= highest.value_or(kMaxTensorRank))
    return absl::OkStatus();
  return BadInput(Quoted(tensor.name), " has shape ", Bracketed(tensor.shape),
                  ", but must have rank ", lowest,
                  !highest ? " or more" : (*highest == lowest ? "" : Cat(" to ", *highest)));
}

absl::Status CheckShape(const Tensor& tensor, const Shape& shape) {
  if (tensor.shape == shape) return absl::OkStatus();
  return BadInput(Quoted(tensor.name), " has shape ", Bracketed(tensor.shape), " instead of ",
                  Bracketed(shape));
}

}  // namespace whet::importer
