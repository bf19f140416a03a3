#include <memory>
#include <set>

#include "absl/strings/escaping.h"
#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/run/inputs.h"
#include "client/driver/files.h"
#include "client/driver/load_model.h"
#include "compiler/artifact/draft_file.h"
#include "compiler/artifact/graph_hash.h"
#include "compiler/artifact/library.h"
#include "proto/status.h"

namespace whet {
namespace {

struct PackFlags {
  std::string library;
  std::string model_path;
  ModelFlags model;
  std::vector<std::string> inputs;
  std::string output;
  bool json = false;
};

// Whether the weights of two or more dimensions have the same shapes in both. Vectors and scalars
// do not count, since zero points and scalar constants may be part of the code.
bool HasSameMatrices(const Program& program, const Library& library) {
  std::multiset<Shape> given;
  for (const Operand& operand : program.operands) {
    if (operand.constant && operand.tensor.shape.size() > 1) given.insert(operand.tensor.shape);
  }
  std::multiset<Shape> wanted;
  for (const whet_tensor_info* weight : library.weights()) {
    Shape shape;
    for (int d = 0; d < weight->rank; ++d) shape.emplace_back(weight->dimensions[d]->lowest);
    if (shape.size() > 1) wanted.insert(shape);
  }
  return given == wanted;
}

// The library's weights, each from --input or else from the same place in the model's graph.
absl::StatusOr<std::vector<Array>> MatchWeights(const PackFlags& flags, const Library& library) {
  const std::span kept(library.descriptor().flags, library.descriptor().flag_count);
  WHET_ASSIGN_OR_RETURN(const Model model,
                        LoadModel(flags.model_path, WithKeptFlags(flags.model, kept)));
  WHET_RETURN_IF_ERROR(CheckNotModelFile(flags.output, flags.model_path, model.data_files));
  const GraphIdentity identity = IdentifyGraph(model.program, model.flow);
  if (absl::BytesToHexString(identity.hash) != library.descriptor().graph_hash) {
    if (HasSameMatrices(model.program, library)) {
      return BadInput(flags.model_path, " has weight matrices like those in ", flags.library,
                      ", but differs in something that is compiled in: a scalar constant, a zero ",
                      "point (0 in only one of them), a size or an operator. Compile it instead");
    }
    const size_t count = identity.places.size();
    const std::string counts = Cat(" (", Counted(std::ssize(identity.places), "weight"), ", not ",
                                   library.weights().size(), ")");
    return BadInput(flags.model_path, " has another architecture than the model in ", flags.library,
                    count == library.weights().size() ? "" : counts,
                    ": only the weights' values and the tensors' names may differ");
  }
  std::map<int, std::string> names;
  for (const auto& [name, place] : identity.places) names[place] = name;
  WHET_ASSIGN_OR_RETURN(Arrays given, ReadNamedArrays(flags.inputs, library.weights()));

  std::vector<Array> weights;
  for (const whet_tensor_info* weight : library.weights()) {
    const std::string& name = names.at(weight->place);
    if (given.contains(weight->name)) {
      weights.push_back(given.at(weight->name));
    } else if (model.weights.contains(name)) {
      weights.push_back(model.weights.at(name));
    } else {
      return BadInput(flags.model_path, " has no value for weight '", name, "'; give --input ",
                      ShellQuote(Cat(weight->name, "=FILE.npy")));
    }
  }
  return weights;
}

absl::Status PackWeights(const PackFlags& flags) {
  if (IsSameFile(flags.library, flags.output)) {
    return BadInput("that would overwrite the library ", flags.library);
  }
  WHET_ASSIGN_OR_RETURN(const Library library, Library::Open(flags.library));
  if (library.descriptor().packed_bytes == 0) {
    return BadInput(flags.library, " has its weights baked in; compile it with --weights runtime");
  }
  WHET_ASSIGN_OR_RETURN(const std::vector<Array> weights, MatchWeights(flags, library));
  WHET_ASSIGN_OR_RETURN(const Array packed, library.Prepack(weights));
  WHET_RETURN_IF_ERROR(WriteWholeFile(flags.output, {reinterpret_cast<const char*>(packed.data()),
                                                     static_cast<size_t>(packed.size())}));
  if (flags.json) {
    PrintJson({{"packed", flags.output},
               {"weights", weights.size()},
               {"bytes", packed.size()},
               {"graph_hash", library.descriptor().graph_hash}});
  } else {
    PrintLine("Wrote ", flags.output, ": ", Counted(std::ssize(weights), "weight"), " in ",
              Counted(packed.size(), "byte"), ".");
  }
  return absl::OkStatus();
}

}  // namespace

void AddPackCommand(Command whet) {
  Command command =
      whet.Add("pack", "Pack a model's weights for a library compiled with --weights runtime",
               {"whet pack encoder.so finetuned.onnx -o finetuned.pack",
                "whet pack dense.so dense.whet --input W=w.npy --input B=b.npy -o dense.pack"});
  const auto flags = std::make_shared<PackFlags>();
  command.Argument("LIBRARY", flags->library, "A .so from `whet compile`");
  command.Argument("MODEL", flags->model_path, "A model of the same architecture");
  command.RequiredOption("-o,--output", "FILE.pack", flags->output, "The packed weights");
  command.RepeatedOption("--input", "NAME=FILE.npy", flags->inputs,
                         "A weight's value, in place of the model's");
  const std::string help = "As for `whet compile`; by default what the library was compiled with";
  command.RepeatedOption("--dim", "NAME=SIZE", flags->model.dims, help);
  command.RepeatedOption("--shape", "INPUT=SHAPE", flags->model.shapes, help);
  command.RepeatedOption("--outputs", "NAME,...", flags->model.outputs, help);
  command.JsonFlag(flags->json);
  command.OnRun([flags] { return PackWeights(*flags); });
}

}  // namespace whet
