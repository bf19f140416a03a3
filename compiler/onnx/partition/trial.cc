#include "compiler/onnx/partition/trial.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/strip.h"
#include "compiler/ir/definitions.h"
#include "compiler/ir/limits.h"
#include "compiler/onnx/control/scope.h"
#include "compiler/onnx/fold.h"
#include "compiler/onnx/order.h"
#include "compiler/onnx/partition/departures.h"
#include "compiler/onnx/sizes/extents.h"
#include "compiler/onnx/sizes/rules.h"

namespace whet::partition {
namespace {

using importer::Builder;
using importer::FileNode;
using importer::Guesses;
using importer::Scope;

// Each costs an import of the piece. Any further If whose arms differ in rank stays behind.
constexpr int kMostBranchesChecked = 32;
// Further ones share a symbol by axis, since broadcasting many unrelated sizes is slow to import.
constexpr size_t kMostStandInSizes = 32;
// Pads have two entries for each axis.
constexpr int64_t kLongestList = int64_t{2} * kMaxTensorRank;

constexpr char kRanksVary[] = "the rank of its result differs from run to run";

// Without the node's name, advice for the command line, or a formula in the importer's own symbols.
std::string ReasonOf(const absl::Status& status, const FileNode& node) {
  absl::string_view message = status.message();
  absl::ConsumePrefix(&message, Cat(importer::DescribeNode(node), ": "));
  for (const char* tail : {". ", "; ", ", but this one is "}) {
    message = message.substr(0, message.find(tail));
  }
  return std::string(message);
}

class PieceImporter {
 public:
  PieceImporter(const Dataflow& flow, const importer::File& piece,
                std::vector<const FileNode*> nodes, importer::BoundInputs inputs,
                VaryingRanks ranks)
      : flow_(flow),
        piece_(piece),
        nodes_(std::move(nodes)),
        inputs_(std::move(inputs)),
        ranks_(ranks) {
    for (const FileNode& node : piece.nodes) {
      const int position = static_cast<int>(&node - piece.nodes.data());
      importer::VisitNodes(node, [&](const FileNode& inner) { positions_[&inner] = position; });
    }
  }

  Trial Run() {
    Guesses guesses;
    const absl::Status status = ImportWithRetries(guesses);
    if (!status.ok()) {
      Import(guesses, /*tolerant=*/true).IgnoreError();
      if (trial_.faults.empty()) BlameAll(status);
      return std::move(trial_);
    }
    Trial trial = std::move(trial_);
    std::set<const FileNode*> guessed(guesses.made().begin(), guesses.made().end());
    std::erase_if(guessed, [&](const FileNode* node) { return MayVary(*node); });
    int checked = 0;
    for (const FileNode* node : InFileOrder(guessed)) {
      if (node->op != "If" || trial.faults.contains(positions_.at(node))) continue;
      if (++checked > kMostBranchesChecked || OtherArmMayRun(guesses, *node)) {
        trial.faults[positions_.at(node)] = {kRanksVary, /*ranks_vary=*/true};
      }
    }
    return trial;
  }

 private:
  bool MayVary(const FileNode& node) const {
    return ranks_ == VaryingRanks::kAreAllowed ||
           (ranks_ == VaryingRanks::kMayFollowShapes && !checked_late_.contains(&node));
  }

  std::vector<const FileNode*> InFileOrder(const std::set<const FileNode*>& some) const {
    std::vector<const FileNode*> ordered;
    for (const FileNode& node : piece_.nodes) {
      importer::VisitNodes(node, [&](const FileNode& inner) {
        if (some.contains(&inner)) ordered.push_back(&inner);
      });
    }
    return ordered;
  }

  // Only one arm of this If is compiled. That is no loss if the nodes after it rule out the other.
  bool OtherArmMayRun(const Guesses& guesses, const FileNode& branch) {
    Guesses other = guesses.WithOtherChoice(branch);
    const absl::Status status = ImportWithRetries(other);
    if (!status.ok()) return !absl::IsInvalidArgument(status);
    return std::ranges::count(other.made(), &branch) > 0;
  }

  absl::Status ImportWithRetries(Guesses& guesses) {
    return guesses.Retrying([&] { return Import(guesses, /*tolerant=*/false); });
  }

  // Sets `trial_`.
  absl::Status Import(Guesses& guesses, bool tolerant) {
    Dimensions symbols;
    // That a loop takes a turn may become a rule on sizes, which hides it from later translations.
    std::set<const FileNode*> assumed_ranks;
    const auto translate = [&](Builder& builder,
                               const std::vector<Tensor>& seen) -> absl::StatusOr<Model> {
      trial_ = {};
      stand_ins_.clear();
      importer::Findings findings{.on_imported = [this](importer::Node& node) {
        if (auto reason = DepartureOf(node)) Blame(node.description(), {*std::move(reason)});
      }};
      Scope scope(piece_, builder, findings, guesses);
      for (size_t i = 0; i < seen.size(); ++i) scope.Define(inputs_.tensors[i].name, seen[i]);
      if (tolerant) {
        AddEachNode(scope, builder);
      } else {
        WHET_RETURN_IF_ERROR(scope.AddNodes(nodes_));
      }
      const std::vector<Tensor> outputs = TakeOutputs(scope, builder);
      std::erase_if(assumed_ranks, [](const FileNode* node) { return node->op != "Loop"; });
      assumed_ranks.merge(findings.assumed_ranks);
      checked_late_.merge(findings.ranks_checked_late);
      for (const FileNode* node : assumed_ranks) {
        if (node->op != "If" && !MayVary(*node)) Blame(*node, {kRanksVary, /*ranks_vary=*/true});
      }
      symbols = builder.dimensions();
      if (!trial_.faults.empty()) return absl::CancelledError();
      return builder.Finish(outputs);
    };
    const absl::StatusOr<Model> model = importer::TranslateWithRules(inputs_, translate);
    if (model.ok()) NoteTypicalSizes(*model, symbols);
    return absl::IsCancelled(model.status()) ? absl::OkStatus() : model.status();
  }

  void AddEachNode(Scope& scope, Builder& builder) {
    for (const FileNode* node : nodes_) {
      // What follows a result that has no stand-in is left to the next trial.
      const auto is_missing = [&](const std::string& value) {
        return flow_.Producer(value) && !scope.FindUnchecked(value).ok();
      };
      if (std::ranges::none_of(importer::NamesRead(*node), is_missing)) {
        const absl::Status status = scope.AddNodes({node});
        if (status.ok()) continue;
        Blame(*node, {ReasonOf(status, *node)});
      }
      for (const std::string& value : node->outputs) {
        if (const auto tensor = StandIn(value, builder); tensor.ok()) scope.Define(value, *tensor);
      }
    }
  }

  absl::StatusOr<Tensor> StandIn(const std::string& value, Builder& builder) {
    const importer::FileInput* declared = flow_.Declaration(value);
    if (!IsDeclaredWithRank(flow_, value) || !declared->shape) return absl::NotFoundError(value);
    Shape shape;
    for (const auto& [size, name] : *declared->shape) {
      if (size) {
        shape.emplace_back(*size);
      } else if (inputs_.dimensions.contains(name)) {
        shape.push_back(Index::Symbol(name));
      } else {
        std::string key = name.empty() ? Cat(value, "_dim", shape.size()) : name;
        if (stand_ins_.size() >= kMostStandInSizes && !stand_ins_.contains(key)) {
          key = Cat("axis_", declared->shape->size() - shape.size(), "_from_back");
        }
        const auto [entry, fresh] = stand_ins_.try_emplace(key);
        if (fresh) entry->second = builder.AddSymbol(key, {.range = {0, Range::kOpen}});
        shape.push_back(entry->second);
      }
    }
    return builder.AddResult(value, *declared->type, shape);
  }

  std::vector<Tensor> TakeOutputs(Scope& scope, const Builder& builder) {
    const absl::flat_hash_set<std::string> wanted(piece_.outputs.begin(), piece_.outputs.end());
    std::vector<Tensor> outputs;
    for (const FileNode* node : nodes_) {
      for (const std::string& value : node->outputs) {
        if (!wanted.contains(value) || !scope.FindUnchecked(value).ok()) continue;
        const absl::StatusOr<Tensor> tensor = scope.FindOutput(value);
        const importer::FileInput* declared = flow_.Declaration(value);
        if (!tensor.ok()) {
          Blame(*node, {"its result is not a tensor"});
        } else if (declared != nullptr && declared->type != absl::StatusOr<Type>(tensor->type)) {
          Blame(*node, {Cat("its result would be ", TypeName(tensor->type))});
        } else {
          outputs.push_back(*tensor);
          NoteOutput(value, *tensor, builder);
        }
        if (ranks_ != VaryingRanks::kAreFaults || flow_.Readers(value).empty()) continue;
        for (const importer::SqueezedAxis& axis : scope.SqueezedAxesOf(value)) {
          Blame(*axis.squeeze, {kRanksVary, /*ranks_vary=*/true});
        }
      }
    }
    return outputs;
  }

  void NoteOutput(const std::string& value, const Tensor& tensor, const Builder& builder) {
    ValueFacts& facts = trial_.inferred.values[value] = {.type = tensor.type};
    for (const Extent& extent : tensor.shape) facts.shape.push_back(Exported(extent, builder));
    const int64_t length = ElementCount(tensor.shape).AsConstant().value_or(0);
    if (tensor.type != Type::kI64 || tensor.shape.size() > 1 || length > kLongestList) return;
    Shape elements;
    for (int64_t i = 0; i < length; ++i) {
      const std::optional<Expr> known = builder.Known(tensor, i);
      const std::optional<Extent> element = known ? importer::AsExtent(*known) : std::nullopt;
      if (!element || element->overflowed()) return;
      elements.push_back(Exported(*element, builder));
    }
    if (length > 0) facts.elements = std::move(elements);
  }

  // In terms of the inputs' dimensions if it is one of those.
  Extent Exported(const Extent& extent, const Builder& builder) {
    const Extent simple = importer::SimplifyExtent(extent, builder.ranges());
    const std::optional<std::string> name = builder.rules()->NameOf(builder, simple);
    Extent exported = name ? Index::Symbol(*name) : simple;
    for (const std::string& symbol : importer::SymbolsIn(exported)) {
      if (!inputs_.dimensions.contains(symbol)) trial_.inferred.own_symbols.insert(symbol);
    }
    return exported;
  }

  // The model lacks the symbols that only its outputs' readers need, and `symbols` has them all.
  void NoteTypicalSizes(const Model& model, const Dimensions& symbols) {
    Sizes& sizes = trial_.inferred.typical_sizes;
    for (const auto& [name, dimension] : model.dimensions) {
      if (!dimension.typical.empty()) sizes[name] = dimension.typical.back();
    }
    for (const std::string& name : trial_.inferred.own_symbols) {
      const Extent formula = WithoutDefinitions(Index::Symbol(name), symbols);
      const auto is_known = [&](const std::string& symbol) { return sizes.contains(symbol); };
      if (!std::ranges::all_of(importer::SymbolsIn(formula), is_known)) continue;
      const int64_t size = formula.Evaluate(sizes);
      sizes.emplace(name, size);
    }
  }

  void Blame(const FileNode& node, Fault fault) {
    trial_.faults.emplace(positions_.at(&node), std::move(fault));
  }

  void BlameAll(const absl::Status& status) {
    for (const FileNode* node : nodes_) Blame(*node, {ReasonOf(status, *node)});
  }

  const Dataflow& flow_;
  const importer::File& piece_;
  const std::vector<const FileNode*> nodes_;
  const importer::BoundInputs inputs_;
  const VaryingRanks ranks_;
  // For each node at any depth, that of the piece's own node that it is or lies in.
  absl::flat_hash_map<const FileNode*, int> positions_;
  std::set<const FileNode*> checked_late_;  // As in Findings, of all imports so far.

  // Of the present import.
  Trial trial_;
  std::map<std::string, Extent> stand_ins_;  // For the names in the file's declarations.
};

absl::StatusOr<Trial> Try(const Dataflow& flow, const importer::File& piece,
                          const ModelOptions& options, VaryingRanks ranks) {
  WHET_ASSIGN_OR_RETURN(std::vector<const FileNode*> nodes, importer::OrderSubgraph(piece));
  WHET_ASSIGN_OR_RETURN(importer::BoundInputs inputs,
                        importer::BindInputs(piece, piece.inputs, options));
  return PieceImporter(flow, piece, std::move(nodes), std::move(inputs), ranks).Run();
}

}  // namespace

Trial TryPiece(const Dataflow& flow, const importer::File& piece, const ModelOptions& options,
               VaryingRanks ranks) {
  absl::StatusOr<Trial> trial = Try(flow, piece, options, ranks);
  if (trial.ok()) return *std::move(trial);
  Trial failed;
  for (int position = 0; position < std::ssize(piece.nodes); ++position) {
    failed.faults[position] = {std::string(trial.status().message())};
  }
  return failed;
}

}  // namespace whet::partition
