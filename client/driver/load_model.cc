#include "client/driver/load_model.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "client/driver/files.h"
#include "compiler/ir/limits.h"
#include "compiler/ir/text/syntax.h"
#include "compiler/ir/text/text.h"
#include "compiler/ir/verify.h"
#include "compiler/onnx/file.h"
#include "compiler/onnx/import.h"
#include "compiler/onnx/sizes/overflow.h"
#include "compiler/onnx/sizes/size_set.h"
#include "compiler/onnx/sizes/typical.h"
#include "proto/status.h"

namespace whet {
namespace {

template <typename Names>
std::string WhatThereIs(const Names& names) {
  return names.empty() ? "it has none" : Cat("it has ", absl::StrJoin(names, ", "));
}

absl::Status CheckDimNames(const Program& program, const ModelOptions& options) {
  const std::set<std::string> symbols = Symbols(program);
  std::set<std::string> known = symbols;
  for (const auto& [input, shape] : options.shapes) {
    for (const Extent& extent : shape) extent.CollectSymbols(known);
  }
  std::vector<std::string> given;
  for (const auto& [name, extent] : options.bound) given.push_back(name);
  for (const auto& [name, dimension] : options.ranges) given.push_back(name);
  for (const std::string& name : given) {
    if (known.contains(name) || options.shared) continue;
    return BadInput("--dim ", name, ": the model has no such dimension; ", WhatThereIs(symbols));
  }
  return absl::OkStatus();
}

// A shape binds the symbols that are whole dimensions of its operand, and must agree with the rest.
absl::StatusOr<Substitution> BindShapes(const Program& program, const ModelOptions& options) {
  const Substitution dims{.symbols = options.bound};
  Substitution all = dims;
  for (const auto& [name, shape] : options.shapes) {
    const Operand* operand = program.FindOperand(name);
    if (operand == nullptr && options.shared) continue;
    if (operand == nullptr) {
      std::vector<std::string> names;
      for (const Operand& other : program.operands) names.push_back(other.tensor.name);
      return BadInput("--shape ", name, ": the model has no such input; ", WhatThereIs(names));
    }
    if (operand->tensor.shape.size() != shape.size()) {
      return BadInput("--shape ", name, ": the input has rank ", operand->tensor.shape.size(),
                      ", not ", shape.size());
    }
    for (size_t d = 0; d < shape.size(); ++d) {
      const Atom* atom = operand->tensor.shape[d].AsAtom();
      if (atom && atom->kind == Atom::Kind::kSymbol && !options.ranges.contains(atom->name)) {
        all.symbols.try_emplace(atom->name, Substitute(shape[d], dims));
      }
    }
  }
  for (const auto& [name, shape] : options.shapes) {
    const Operand* operand = program.FindOperand(name);
    for (size_t d = 0; operand != nullptr && d < shape.size(); ++d) {
      const Extent declared = Substitute(operand->tensor.shape[d], all);
      if (declared == Substitute(shape[d], dims)) continue;
      return BadInput("--shape ", name, ": dimension ", d, " is ", declared.ToString(), ", not ",
                      shape[d].ToString());
    }
  }
  return all;
}

absl::StatusOr<Program> CutAt(Program program, const std::vector<std::string>& outputs) {
  for (const std::string& name : outputs) {
    if (program.FindStage(name) != nullptr) continue;
    std::vector<std::string> names;
    for (const Stage& stage : program.stages) names.push_back(stage.tensor.name);
    return BadInput("--outputs ", name, ": the model computes no such tensor; ",
                    WhatThereIs(names));
  }
  program.outputs = outputs;
  program = RemoveDeadStages(std::move(program));
  std::set<std::string> read;
  for (const Stage& stage : program.stages) {
    for (const Expr& expr : Reads(stage.body)) read.insert(expr->tensor.name);
  }
  std::erase_if(program.operands, [&](const Operand& o) { return !read.contains(o.tensor.name); });
  return program;
}

// A symbol that is left must have a size that a run can read off its inputs.
absl::Status CheckCanVary(const Program& program, const std::string& symbol) {
  bool given = false;
  for (const Operand& operand : program.operands) {
    std::set<std::string> used;
    for (const Extent& extent : operand.tensor.shape) extent.CollectSymbols(used);
    if (operand.constant && used.contains(symbol)) {
      return BadInput(symbol, " must be one size, since it is in the shape of const ",
                      operand.tensor.name, "; give it as --dim ", symbol, "=SIZE");
    }
    given = given || std::ranges::count(operand.tensor.shape, Index::Symbol(symbol)) > 0;
  }
  if (given) return absl::OkStatus();
  return BadInput(symbol, " is not a whole dimension of any input, so it must be one size or an ",
                  "expression of other dimensions; give it as --dim ", symbol, "=SIZE");
}

// Raises the lower ends of the dimensions that the user has said nothing of as far as the program's
// reads need, if that is all they need.
void RaiseLowerEnds(Model& model, const Dimensions& given) {
  constexpr int64_t kHighestLowerEnd = 4096;
  SymbolRanges ranges = RangesOf(model.dimensions);
  const auto is_free = [&](const auto& entry) { return !given.contains(entry.first); };
  if (std::ranges::none_of(ranges, is_free)) return;
  for (int64_t lowest = 1; FindFault(model.program, ranges); lowest *= 8) {
    if (lowest > kHighestLowerEnd) return;
    for (auto& [name, range] : ranges) range.lowest = given.contains(name) ? range.lowest : lowest;
  }
  for (auto& [name, range] : ranges) {
    std::string reader;
    int64_t enough = range.lowest;
    for (int64_t too_few = given.contains(name) ? enough - 1 : -1; too_few + 1 < enough;) {
      range.lowest = (too_few + enough) / 2;
      const std::optional<ProgramFault> fault = FindFault(model.program, ranges);
      (fault ? too_few : enough) = range.lowest;
      if (fault) reader = fault->tensor;
    }
    model.dimensions.at(name).range.lowest = range.lowest = enough;
    if (reader.empty()) continue;
    const Extent size = Index::Symbol(name);
    model.conditions.push_back(
        {size - enough, {{name, size}}, Cat("must be at least ", enough, " for ", reader)});
  }
}

absl::Status AddDimensions(Model& model, const Dimensions& given) {
  for (const std::string& symbol : Symbols(model.program)) {
    WHET_RETURN_IF_ERROR(CheckCanVary(model.program, symbol));
    const auto found = given.find(symbol);
    const Dimension& dimension = model.dimensions[symbol] =
        found != given.end() ? found->second : Dimension{.range = {0, Range::kOpen}};
    if (dimension.step == 1) continue;
    const auto cycle = importer::Cycle::Of(dimension.step, dimension.range.lowest);
    model.conditions.push_back(cycle.Demand(symbol, importer::kStepReason));
  }
  RaiseLowerEnds(model, given);
  return absl::OkStatus();
}

absl::StatusOr<Model> ApplyOptions(Program program, const ModelOptions& options) {
  if (program.outputs.empty() && options.outputs.empty()) {
    return BadInput("the file has no `output` statement");
  }
  WHET_RETURN_IF_ERROR(CheckDimNames(program, options));
  WHET_ASSIGN_OR_RETURN(const Substitution bindings, BindShapes(program, options));
  if (!options.outputs.empty()) {
    WHET_ASSIGN_OR_RETURN(program, CutAt(std::move(program), options.outputs));
  }
  Model model{.program = BindSymbols(program, bindings.symbols), .output_names = program.outputs};
  WHET_RETURN_IF_ERROR(AddDimensions(model, options.ranges));
  return model;
}

absl::StatusOr<Model> LoadExpressions(const std::string& path, ModelOptions options,
                                      const std::vector<std::string>& outputs) {
  const absl::StatusOr<std::string> text = ReadWholeFile(path, kMaxTextBytes);
  if (!text.ok()) return Annotate(text.status(), path);
  WHET_RETURN_IF_ERROR(Annotate(CheckNotLfsPointer(*text), path));
  absl::StatusOr<Program> program = ParseProgram(*text);
  if (!program.ok()) return BadInput(path, ":", program.status().message());
  std::set<std::string> tensors;
  for (const Stage& stage : program->stages) tensors.insert(stage.tensor.name);
  WHET_ASSIGN_OR_RETURN(options.outputs, ParseOutputs(outputs, tensors));
  absl::StatusOr<Model> model = ApplyOptions(*std::move(program), options);
  if (!model.ok()) return Annotate(model.status(), path);

  const SymbolRanges ranges = RangesOf(model->dimensions);
  if (const std::optional<ProgramFault> fault = FindFault(model->program, ranges)) {
    const TextPosition position = parsing::Locate(*text, fault->tensor, fault->read);
    const char* hint = fault->read.empty() ? "" : "; pad(...) and when(...) can guard a read";
    return BadInput(path, ":", ErrorAt(position, fault->status.message(), hint).message());
  }
  importer::ChooseTypicalSizes(*model);
  importer::GuardAgainstOverflow(*model);
  return model;
}

std::set<std::string> TensorNames(const importer::File& file) {
  std::set<std::string> names;
  for (const importer::FileInput& input : file.inputs) names.insert(input.name);
  for (const auto& [name, tensor] : file.initializers) names.insert(name);
  for (const importer::FileNode& node : file.nodes) {
    names.insert(node.outputs.begin(), node.outputs.end());
  }
  names.erase("");
  return names;
}

absl::StatusOr<Model> LoadOnnx(const std::string& path, ModelOptions options,
                               const std::vector<std::string>& outputs) {
  WHET_ASSIGN_OR_RETURN(const importer::File file, importer::ReadFile(path));
  if (!outputs.empty()) {
    WHET_ASSIGN_OR_RETURN(options.outputs, ParseOutputs(outputs, TensorNames(file)));
  }
  return ImportOnnxFile(file, options);
}

}  // namespace

absl::StatusOr<Model> LoadModel(const std::string& path, const ModelFlags& flags) {
  WHET_ASSIGN_OR_RETURN(const ModelOptions options, ParseModelFlags(flags));
  WHET_RETURN_IF_ERROR(Annotate(CheckIsFile(path), path));
  if (absl::EndsWithIgnoreCase(path, ".whet")) return LoadExpressions(path, options, flags.outputs);
  absl::StatusOr<Model> model = LoadOnnx(path, options, flags.outputs);
  if (!model.ok()) return Annotate(model.status(), path);
  return model;
}

}  // namespace whet
