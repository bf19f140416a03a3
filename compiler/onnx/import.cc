#include "compiler/onnx/import.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "compiler/ir/verify.h"
#include "compiler/onnx/builder.h"
#include "compiler/onnx/control/scope.h"
#include "compiler/onnx/file.h"
#include "compiler/onnx/inputs.h"
#include "compiler/onnx/order.h"
#include "compiler/onnx/sizes/rules.h"

namespace whet::importer {
namespace {

// A whole model keeps inputs that it ignores, since its callers pass them. A model that is cut with
// --outputs drops them.
std::vector<FileInput> NeededInputs(const File& file, const ModelOptions& options,
                                    const std::vector<const FileNode*>& nodes) {
  std::vector<FileInput> inputs = file.inputs;
  if (options.outputs.empty()) return inputs;
  absl::flat_hash_set<std::string> read(options.outputs.begin(), options.outputs.end());
  for (const FileNode* node : nodes) {
    const std::vector<std::string> names = NamesRead(*node);
    read.insert(names.begin(), names.end());
  }
  std::erase_if(inputs, [&](const FileInput& input) { return !read.contains(input.name); });
  return inputs;
}

// What is to be imported.
struct WantedGraph {
  const File& file;
  const std::vector<const FileNode*>& nodes;
  const BoundInputs& inputs;
  const std::vector<std::string>& outputs;
};

struct Translated {
  Model model;
  // The outputs with a squeezed axis that no other node needs, so that a run may really lose it.
  std::set<std::string> may_lose_axes;
};

absl::StatusOr<Translated> TranslateAsGuessed(const WantedGraph& graph, Guesses& guesses) {
  std::set<std::string> may_lose_axes;
  const auto translate = [&](Builder& builder,
                             const std::vector<Tensor>& seen) -> absl::StatusOr<Model> {
    Findings findings;
    Scope scope(graph.file, builder, findings, guesses);
    for (size_t i = 0; i < seen.size(); ++i) scope.Define(graph.inputs.tensors[i].name, seen[i]);
    WHET_RETURN_IF_ERROR(scope.AddNodes(graph.nodes));
    std::vector<Tensor> outputs;
    std::map<std::string, std::vector<int>> squeezed_axes;
    may_lose_axes.clear();
    for (const std::string& name : graph.outputs) {
      WHET_ASSIGN_OR_RETURN(outputs.emplace_back(), scope.FindOutput(name));
      for (const SqueezedAxis& axis : scope.SqueezedAxesOf(name)) {
        squeezed_axes[name].push_back(Rank(outputs.back()) - 1 - axis.from_back);
        if (!findings.assumed_ranks.contains(axis.squeeze)) may_lose_axes.insert(name);
      }
    }
    WHET_ASSIGN_OR_RETURN(Model model, builder.Finish(outputs));
    model.squeezed_axes = std::move(squeezed_axes);
    return model;
  };
  WHET_ASSIGN_OR_RETURN(Model model, TranslateWithRules(graph.inputs, translate));
  model.output_names = graph.outputs;
  return Translated{std::move(model), std::move(may_lose_axes)};
}

bool HasDeclaredRanks(const Translated& translation, const File& file) {
  const Model& model = translation.model;
  if (model.output_names != file.outputs) return true;
  return std::ranges::equal(
      model.Outputs(), file.declared_outputs, [&](const Tensor& output, const FileInput& declared) {
        return !declared.shape || declared.shape->size() == output.shape.size() ||
               (declared.shape->size() < output.shape.size() &&
                translation.may_lose_axes.contains(declared.name));
      });
}

// Prefers the guesses that give the outputs the ranks that the file declares.
absl::StatusOr<Model> TranslateWithGuesses(const WantedGraph& graph) {
  Guesses guesses;
  std::optional<Model> best;
  const absl::Status status = guesses.Retrying([&]() -> absl::Status {
    WHET_ASSIGN_OR_RETURN(Translated translation, TranslateAsGuessed(graph, guesses));
    const bool as_declared = HasDeclaredRanks(translation, graph.file);
    if (as_declared || !best) best = std::move(translation.model);
    return as_declared ? absl::OkStatus() : BadInput("an output is not of its declared rank");
  });
  if (best) return *std::move(best);
  return absl::IsNotFound(status) ? RefuseOperators(graph.nodes) : status;
}

absl::StatusOr<Model> Translate(const File& file, const ModelOptions& options) {
  const std::vector<std::string>& outputs =
      options.outputs.empty() ? file.outputs : options.outputs;
  if (outputs.empty()) return BadInput("the model has no outputs");
  WHET_ASSIGN_OR_RETURN(const std::vector<const FileNode*> nodes, OrderNodes(file, outputs));
  const std::vector<FileInput> needed = NeededInputs(file, options, nodes);
  WHET_RETURN_IF_ERROR(CheckRanksAreKnown(needed, options, [&](const ModelOptions& guessed) {
    return Translate(file, guessed).status();
  }));
  WHET_ASSIGN_OR_RETURN(const BoundInputs inputs, BindInputs(file, needed, options));
  WHET_ASSIGN_OR_RETURN(Model model, TranslateWithGuesses({file, nodes, inputs, outputs}));
  model.data_files = file.data_files;
  WHET_RETURN_IF_ERROR(Verify(model.program, RangesOf(model.dimensions)));
  return model;
}

}  // namespace
}  // namespace whet::importer

namespace whet {

absl::StatusOr<Model> ImportOnnxFile(const importer::File& file, const ModelOptions& options) {
  absl::StatusOr<Model> model = importer::Translate(file, options);
  if (!model.ok()) return BadInput(model.status().message());
  return model;
}

}  // namespace whet
