#include "compiler/onnx/partition/cut.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "compiler/ir/limits.h"
#include "compiler/ir/text/text.h"
#include "compiler/onnx/sizes/extents.h"
#include "proto/status.h"

namespace whet::partition {
namespace {

// The extents that the inputs' axes have.
using Axes = std::set<Extent>;

int TypeCode(Type type) {
  int code = onnx::TensorProto::FLOAT;
  for (; code < onnx::TensorProto::DataType_MAX; ++code) {
    if (const auto found = importer::ElementType(code); found.ok() && *found == type) break;
  }
  return code;
}

bool IsSymbol(const Extent& extent) {
  const Atom* atom = extent.AsAtom();
  return atom != nullptr && atom->kind == Atom::Kind::kSymbol;
}

// Whether the importer would read the extent's text as that very formula.
bool CanBeWritten(const Extent& formula, const Axes& axes) {
  const auto is_given = [&](const std::string& s) { return axes.contains(Index::Symbol(s)); };
  if (!std::ranges::all_of(importer::SymbolsIn(formula), is_given)) return false;
  const absl::StatusOr<Extent> parsed = ParseExtent(formula.ToString());
  return parsed.ok() && *parsed == formula;
}

void DeclareInput(const std::string& value, const ValueFacts& facts, const Axes& axes,
                  Boundary& boundary, onnx::ValueInfoProto& info) {
  info.set_name(value);
  onnx::TypeProto::Tensor& tensor = *info.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(TypeCode(facts.type));
  onnx::TensorShapeProto& shape = *tensor.mutable_shape();
  for (size_t axis = 0; axis < facts.shape.size(); ++axis) {
    const Extent& extent = facts.shape[axis];
    onnx::TensorShapeProto::Dimension& dimension = *shape.add_dim();
    if (extent.is_constant()) {
      dimension.set_dim_value(extent.constant_term());
    } else if (IsSymbol(extent)) {
      dimension.set_dim_param(extent.AsAtom()->name);
    } else if (CanBeWritten(extent, axes)) {
      dimension.set_dim_param(extent.ToString());
    } else {
      dimension.set_dim_param(boundary.SymbolFor(extent, value, axis).AsAtom()->name);
    }
  }
}

// Where a branch's arms differ in rank, the importer chooses by the ranks of the model's outputs.
void DeclareOutput(const Dataflow& flow, const std::string& value, onnx::ValueInfoProto& info) {
  info.set_name(value);
  const importer::FileInput* declared = flow.Declaration(value);
  if (!flow.IsOutput(value) || !IsDeclaredWithRank(flow, value) || !declared->shape) return;
  onnx::TypeProto::Tensor& tensor = *info.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(TypeCode(*declared->type));
  onnx::TensorShapeProto& shape = *tensor.mutable_shape();
  while (shape.dim_size() < std::ssize(*declared->shape)) shape.add_dim();
}

// Writes the nodes that put lists of sizes together again.
class ListWriter {
 public:
  ListWriter(const Dataflow& flow, const Axes& axes, Boundary& boundary, Cut& cut)
      : flow_(flow),
        axes_(axes),
        boundary_(boundary),
        graph_(*cut.model.mutable_graph()),
        size_inputs_(cut.size_inputs) {}

  // Returns the name of a tensor that is equal to the input `value`.
  std::string Rebuild(const std::string& value, const Shape& elements, bool is_scalar) {
    if (is_scalar) return Element(elements[0], value, std::nullopt);
    std::vector<std::string> parts;
    for (const Extent& element : elements) {
      parts.push_back(Element(element, value, std::ssize(parts)));
    }
    onnx::NodeProto& concat = AddNode("Concat", parts);
    onnx::AttributeProto& axis = *concat.add_attribute();
    axis.set_name("axis");
    axis.set_type(onnx::AttributeProto::INT);
    axis.set_i(0);
    return concat.output(0);
  }

 private:
  // A list of one element, or a scalar if it has no `position` in `value`.
  std::string Element(const Extent& size, const std::string& value,
                      std::optional<int64_t> position) {
    const bool is_scalar = !position;
    if (const std::optional<int64_t> number = size.AsConstant()) {
      // It may be a constant only while axes of one name are equal. Other runs are then refused.
      if (*number >= 0 && *number <= kMaxOpenSize) AddSizeInput(size, value, position.value_or(0));
      return AddConstant(*number, is_scalar);
    }
    if (axes_.contains(size)) {
      const std::string input = AddSizeInput(size, value, position.value_or(0));
      const std::string shape = AddNode("Shape", {input}).output(0);
      return AddNode("Gather", {shape, AddConstant(1, is_scalar)}).output(0);
    }
    return is_scalar ? value : AddNode("Gather", {value, AddConstant(*position, false)}).output(0);
  }

  std::string AddSizeInput(const Extent& size, const std::string& list, int64_t position) {
    std::string name = UnusedName();
    DeclareInput(name, {Type::kI64, {Extent(0), size}}, axes_, boundary_, *graph_.add_input());
    size_inputs_.push_back({name, list, position});
    return name;
  }

  std::string AddConstant(int64_t number, bool is_scalar) {
    onnx::TensorProto& tensor = *graph_.add_initializer();
    tensor.set_name(UnusedName());
    tensor.set_data_type(onnx::TensorProto::INT64);
    if (!is_scalar) tensor.add_dims(1);
    tensor.add_int64_data(number);
    return tensor.name();
  }

  onnx::NodeProto& AddNode(const std::string& op, const std::vector<std::string>& inputs) {
    onnx::NodeProto& node = *graph_.add_node();
    node.set_op_type(op);
    for (const std::string& input : inputs) node.add_input(input);
    node.add_output(UnusedName());
    return node;
  }

  std::string UnusedName() {
    while (true) {
      std::string name = Cat("rebuilt_size_", names_++);
      if (!flow_.Producer(name) && flow_.Readers(name).empty()) return name;
    }
  }

  const Dataflow& flow_;
  const Axes& axes_;
  Boundary& boundary_;
  onnx::GraphProto& graph_;
  std::vector<SizeInput>& size_inputs_;
  int64_t names_ = 0;
};

// The values that `nodes` read and do not make, in the order in which they are first read.
std::vector<std::string> ValuesFromOutside(const Dataflow& flow, std::span<const int> nodes) {
  absl::flat_hash_set<std::string> seen;
  std::vector<std::string> values;
  for (const int node : nodes) {
    for (const std::string& value : flow.Reads(node)) {
      if (seen.insert(value).second) values.push_back(value);
    }
    seen.insert(flow.node(node).outputs.begin(), flow.node(node).outputs.end());
  }
  return values;
}

// The model's own inputs and outputs come first and in its order, so that a whole model is
// imported just as its file is.
void SortLike(const std::vector<std::string>& model, std::vector<std::string>& values) {
  absl::flat_hash_map<std::string_view, size_t> positions;
  for (const std::string& name : model) positions.emplace(name, positions.size());
  std::ranges::stable_sort(values, {}, [&](const std::string& value) {
    const auto found = positions.find(value);
    return found == positions.end() ? model.size() : found->second;
  });
}

std::vector<std::string> ValuesForOutside(const Dataflow& flow, std::span<const int> nodes,
                                          bool dead_nodes_stay) {
  const absl::flat_hash_set<int> inside(nodes.begin(), nodes.end());
  const auto is_outside = [&](int reader) { return dead_nodes_stay && !inside.contains(reader); };
  std::vector<std::string> values;
  for (const int node : nodes) {
    for (const std::string& value : flow.node(node).outputs) {
      if (flow.IsOutput(value) || std::ranges::any_of(flow.Readers(value), is_outside)) {
        values.push_back(value);
      }
    }
  }
  return values;
}

}  // namespace

Cut CutOut(const Dataflow& flow, std::span<const int> nodes, bool dead_nodes_stay,
           Boundary& boundary) {
  Cut cut;
  cut.model.set_ir_version(flow.proto().ir_version());
  *cut.model.mutable_opset_import() = flow.proto().opset_import();
  onnx::GraphProto& graph = *cut.model.mutable_graph();

  std::vector<std::string> inputs;
  for (const std::string& value : ValuesFromOutside(flow, nodes)) {
    if (const auto* sparse = flow.SparseInitializer(value)) {
      *graph.add_sparse_initializer() = *sparse;
    } else if (const auto* dense = flow.DenseInitializer(value)) {
      *graph.add_initializer() = *dense;
    } else {
      (boundary.Find(value) != nullptr ? inputs : cut.unknown).push_back(value);
    }
  }
  std::vector<std::string> model_inputs;
  for (const importer::FileInput& input : flow.file().inputs) model_inputs.push_back(input.name);
  SortLike(model_inputs, inputs);
  Axes axes;
  for (const std::string& value : inputs) {
    const Shape& shape = boundary.Find(value)->shape;
    axes.insert(shape.begin(), shape.end());
  }

  ListWriter lists(flow, axes, boundary, cut);
  absl::flat_hash_map<std::string, std::string> rebuilt;
  for (const std::string& value : inputs) {
    const ValueFacts& facts = *boundary.Find(value);
    DeclareInput(value, facts, axes, boundary, *graph.add_input());
    if (facts.elements) rebuilt[value] = lists.Rebuild(value, *facts.elements, facts.shape.empty());
  }
  for (const int node : nodes) {
    onnx::NodeProto& copy = *graph.add_node() = flow.proto().graph().node(node);
    for (std::string& input : *copy.mutable_input()) {
      if (const auto found = rebuilt.find(input); found != rebuilt.end()) input = found->second;
    }
  }
  std::vector<std::string> outputs = ValuesForOutside(flow, nodes, dead_nodes_stay);
  SortLike(flow.file().outputs, outputs);
  for (const std::string& value : outputs) DeclareOutput(flow, value, *graph.add_output());
  return cut;
}

}  // namespace whet::partition
