#include "client/driver/inspection.h"

#include <algorithm>
#include <set>
#include <utility>
#include <variant>

#include "absl/strings/match.h"
#include "client/driver/files.h"
#include "client/driver/load_model.h"
#include "client/driver/own_sizes.h"
#include "compiler/artifact/describe.h"
#include "compiler/ir/limits.h"
#include "compiler/ir/text/text.h"
#include "compiler/onnx/order.h"
#include "proto/status.h"

namespace whet {
namespace {

using importer::FileDimension;

Inspection::Value DeclaredValue(const importer::FileInput& declared) {
  return {declared.name, declared.type.ok() ? std::optional(*declared.type) : std::nullopt,
          declared.shape};
}

absl::StatusOr<Inspection> InspectOnnx(const std::string& path) {
  WHET_ASSIGN_OR_RETURN(const importer::File file, importer::ReadFile(path));
  Inspection found{.metadata = file.metadata};
  for (const auto& input : file.inputs) found.inputs.push_back(DeclaredValue(input));
  for (const auto& output : file.declared_outputs) found.outputs.push_back(DeclaredValue(output));
  for (const importer::FileNode& outer : file.nodes) {
    importer::VisitNodes(outer, [&](const importer::FileNode& node) {
      ++found.operators[importer::OperatorName(node)];
    });
  }
  for (const auto& [name, nodes] : importer::UnsupportedOperators(file)) {
    for (const auto* node : nodes) found.unsupported[name].push_back(importer::NameOfNode(*node));
  }
  return found;
}

Inspection::Value ValueOfTensor(const Tensor& tensor, const Dimensions& dimensions) {
  std::vector<FileDimension> shape;
  shape.reserve(tensor.shape.size());
  for (const Extent& extent : tensor.shape) {
    shape.push_back(
        {extent.AsConstant(), extent.is_constant() ? "" : DimensionName(extent, dimensions)});
  }
  return {tensor.name, tensor.type, std::move(shape)};
}

// What the text declares, or `refusal` if it does not parse.
absl::StatusOr<Inspection> InspectExpressions(const std::string& path,
                                              const absl::Status& refusal) {
  const absl::StatusOr<std::string> text = ReadWholeFile(path, kMaxTextBytes);
  const absl::StatusOr<Program> program = text.ok() ? ParseProgram(*text) : text.status();
  if (!program.ok()) return refusal;
  Inspection found;
  for (const Operand& operand : program->operands) {
    if (!operand.constant) found.inputs.push_back(ValueOfTensor(operand.tensor, {}));
  }
  for (const std::string& name : program->outputs) {
    found.outputs.push_back(ValueOfTensor(program->FindStage(name)->tensor, {}));
  }
  return found;
}

// The symbols of `extent`, and those of their definitions in turn.
std::set<std::string> SymbolsBehind(const Extent& extent, const Dimensions& dimensions) {
  std::set<std::string> symbols;
  extent.CollectSymbols(symbols);
  for (size_t known = 0; known < symbols.size();) {
    known = symbols.size();
    for (const auto& [name, dimension] : dimensions) {
      if (!dimension.definition || !symbols.contains(name)) continue;
      dimension.definition->CollectSymbols(symbols);
    }
  }
  return symbols;
}

bool UsesAny(const std::set<std::string>& symbols, const std::set<std::string>& wanted) {
  return std::ranges::any_of(symbols, [&](const auto& name) { return wanted.contains(name); });
}

// A size that a run computes goes by the file's name for it, if it has one.
Inspection::Value ImportedOutput(const Model& model, Tensor tensor, const std::string& name,
                                 const std::vector<Inspection::Value>& declared) {
  const std::set<std::string> computed = model.ComputedSymbols();
  const auto stated = std::ranges::find(declared, name, &Inspection::Value::name);
  std::vector<FileDimension> stated_shape;
  if (stated != declared.end()) stated_shape = stated->shape.value_or(stated_shape);
  if (stated_shape.size() != tensor.shape.size()) stated_shape.assign(tensor.shape.size(), {});

  tensor.name = name;
  Inspection::Value output = ValueOfTensor(tensor, model.dimensions);
  for (size_t axis = 0; output.shape && axis < tensor.shape.size(); ++axis) {
    if (!UsesAny(SymbolsBehind(tensor.shape[axis], model.dimensions), computed)) continue;
    (*output.shape)[axis] = {.name = stated_shape[axis].name};
    output.sized_by_run = true;
  }
  return output;
}

void AddFreeDimensions(const std::optional<Dimensions>& own, Inspection& found) {
  std::set<std::string> seen = {""};
  for (const Inspection::Value& input : found.inputs) {
    for (const FileDimension& axis : input.shape.value_or(std::vector<FileDimension>())) {
      if ((own && !own->contains(axis.name)) || !seen.insert(axis.name).second) continue;
      found.dimensions.push_back(
          {axis.name, own ? std::optional(own->at(axis.name)) : std::nullopt});
    }
  }
}

// Those on sizes that a run computes are left out: no choice of shapes meets them.
void AddConditions(const Model& model, Inspection& found) {
  const std::set<std::string> computed = model.ComputedSymbols();
  std::set<std::string> seen;
  const auto add = [&](const Condition& condition, const char* where) {
    const std::set<std::string> symbols = SymbolsBehind(condition.slack, model.dimensions);
    if (UsesAny(symbols, computed) || !seen.insert(ToString(condition)).second) return;
    found.conditions.push_back(Cat(ToString(condition), where));
    for (Inspection::FreeDimension& dimension : found.dimensions) {
      if (symbols.contains(dimension.name)) dimension.conditions.push_back(found.conditions.back());
    }
  };
  for (const Condition& condition : model.conditions) add(condition, "");
  for (const Action& action : model.flow) {
    if (const auto* condition = std::get_if<Condition>(&action.what)) add(*condition, "");
  }
  VisitActions(model.flow, [&](const Action& action) {
    if (const auto* condition = std::get_if<Condition>(&action.what)) {
      add(*condition, ", if that is reached");
    }
  });
}

// Replaces what the file declares by what the importer has worked out.
void AddImported(const Model& model, Inspection& found) {
  found.inputs.clear();
  for (const Operand& input : model.Inputs()) {
    found.inputs.push_back(ValueOfTensor(input.tensor, model.dimensions));
  }
  const std::vector<Inspection::Value> declared = std::exchange(found.outputs, {});
  for (const Tensor& output : model.Outputs()) {
    const std::string& name = model.output_names[found.outputs.size()];
    found.outputs.push_back(ImportedOutput(model, output, name, declared));
  }
  AddFreeDimensions(OwnDimensions(model), found);
  AddConditions(model, found);
}

}  // namespace

absl::StatusOr<Inspection> InspectModel(const std::string& path, const ModelFlags& flags) {
  WHET_RETURN_IF_ERROR(ParseModelFlags(flags).status());
  WHET_RETURN_IF_ERROR(Annotate(CheckIsFile(path), path));
  const bool is_text = absl::EndsWithIgnoreCase(path, ".whet");
  // The file is read twice, but its weights are never held twice.
  absl::StatusOr<Inspection> found = is_text ? Inspection() : InspectOnnx(path);
  WHET_RETURN_IF_ERROR(Annotate(found.status(), path));
  const absl::StatusOr<Model> model = LoadModel(path, flags);
  if (model.ok()) {
    AddImported(*model, *found);
    return found;
  }
  if (is_text) found = InspectExpressions(path, model.status());
  WHET_RETURN_IF_ERROR(found.status());
  found->refusal = model.status();
  AddFreeDimensions(std::nullopt, *found);
  return found;
}

}  // namespace whet
