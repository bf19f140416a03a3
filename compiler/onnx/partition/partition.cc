#include "compiler/onnx/partition/partition.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <optional>
#include <ranges>
#include <set>
#include <utility>

#include "compiler/onnx/file_proto.h"
#include "compiler/onnx/import.h"
#include "compiler/onnx/partition/cut.h"
#include "compiler/onnx/partition/grouping.h"
#include "compiler/onnx/partition/trial.h"
#include "compiler/onnx/partition/verdicts.h"
#include "proto/status.h"

namespace whet::partition {
namespace {

using Cause = LeftNode::Cause;

// Real models need two or three. After the last, a piece that still fails stays behind whole.
constexpr int kMostRounds = 8;
// Each is a library to compile and to load, so only those with the most work are kept.
constexpr size_t kMostPieces = 64;

// A cut as `whet` will read it.
struct Candidate {
  Piece piece;
  importer::File file;
  ModelOptions options;
};

class Partitioner {
 public:
  explicit Partitioner(const Dataflow& flow)
      : flow_(flow),
        take_all_(std::ranges::count(flow.file().metadata.properties | std::views::keys, kTakeAll) >
                  0),
        verdicts_(flow),
        worth_(flow) {}

  Partition Run() {
    for (int round = 1; !TryGrouping(/*last=*/round == kMostRounds);) ++round;
    Partition partition;
    std::vector<bool> taken(flow_.size());
    for (const std::vector<int>& nodes : ChoosePieces()) {
      absl::StatusOr<Piece> piece = Finish(nodes);
      if (!piece.ok()) {
        for (const int node : nodes) verdicts_.Leave(node, Cause::kRefused, piece.status());
        continue;
      }
      for (const int node : piece->nodes) taken[node] = true;
      partition.pieces.push_back(*std::move(piece));
    }
    for (int node = 0; node < flow_.size(); ++node) {
      if (!taken[node]) partition.left.push_back(verdicts_.Describe(node));
    }
    return partition;
  }

 private:
  // Returns whether the groups are final.
  bool TryGrouping(bool last) {
    const std::vector<Phase> phases = GroupIntoPhases(flow_, verdicts_.Takeable());
    whole_ = phases.size() == 1 && phases[0].left.empty();
    boundary_ = std::make_unique<Boundary>(flow_);
    groups_.clear();
    bool faultless = true;
    for (const Phase& phase : phases) {
      for (const int node : phase.left) boundary_->AddLeft(node);
      if (phase.taken.empty()) continue;
      if (TryGroup(phase.taken, /*after_fault=*/!faultless, last)) {
        groups_.push_back(phase.taken);
        continue;
      }
      faultless = false;
      if (!last) continue;
      for (const int node : phase.taken) {
        verdicts_.Leave(node, Cause::kByTheCut, "its piece holds a node that Whet refuses");
        boundary_->AddLeft(node);
      }
    }
    return faultless || last;
  }

  // Returns whether the nodes can be a piece as they are.
  bool TryGroup(const std::vector<int>& nodes, bool after_fault, bool last) {
    Cut cut = CutOut(flow_, nodes, !whole_, *boundary_);
    if (!cut.unknown.empty()) {
      // The next round may know more.
      if (!after_fault) verdicts_.LeaveReaders(cut.unknown, nodes);
      return false;
    }
    const absl::StatusOr<Candidate> candidate = Read(std::move(cut));
    if (!candidate.ok()) {
      for (const int node : nodes) verdicts_.Leave(node, Cause::kRefused, candidate.status());
      return false;
    }
    const VaryingRanks ranks = !whole_     ? VaryingRanks::kAreFaults
                               : take_all_ ? VaryingRanks::kAreAllowed
                                           : VaryingRanks::kMayFollowShapes;
    const Trial trial = TryPiece(flow_, candidate->file, candidate->options, ranks);
    // The nodes that the cut has added come first.
    const int added = static_cast<int>(candidate->file.nodes.size() - nodes.size());
    for (const auto& [position, fault] : trial.faults) {
      const int node = nodes[std::max(position - added, 0)];
      verdicts_.Leave(node, Cause::kRefused, fault.reason);
      if (fault.ranks_vary) verdicts_.DistrustRanks(node);
    }
    if (trial.faults.empty() || !last) boundary_->AddInferred(trial.inferred);
    return trial.faults.empty();
  }

  std::vector<std::vector<int>> ChoosePieces() {
    if (whole_ || take_all_) return groups_;
    std::vector<std::vector<int>> pieces;
    std::vector<std::pair<int64_t, size_t>> ranking;
    for (const std::vector<int>& group : groups_) {
      pieces.push_back(worth_.PartsThatPay(group));
      ranking.emplace_back(-worth_.Of(pieces.back()), ranking.size());
    }
    std::ranges::sort(ranking);
    for (size_t i = kMostPieces; i < ranking.size(); ++i) {
      for (const int node : std::exchange(pieces[ranking[i].second], {})) {
        verdicts_.Leave(node, Cause::kByTheCut,
                        Cat("Whet takes only the ", kMostPieces, " largest pieces"));
      }
    }
    std::erase_if(pieces, [](const std::vector<int>& nodes) { return nodes.empty(); });
    return pieces;
  }

  // Only a piece that has lost nodes since its trial is imported again.
  absl::StatusOr<Piece> Finish(const std::vector<int>& nodes) {
    Cut cut = CutOut(flow_, nodes, !whole_, *boundary_);
    std::string model = cut.model.SerializeAsString();
    WHET_ASSIGN_OR_RETURN(Candidate candidate, Read(std::move(cut)));
    if (std::ranges::count(groups_, nodes) == 0) {
      WHET_RETURN_IF_ERROR(ImportOnnxFile(candidate.file, candidate.options).status());
    }
    Piece& piece = candidate.piece;
    piece.model = std::move(model);
    piece.nodes = nodes;
    if (whole_) {
      // Also those that no output depends on, which then never run.
      piece.nodes.resize(flow_.size());
      std::iota(piece.nodes.begin(), piece.nodes.end(), 0);
    }
    std::ranges::sort(piece.nodes);
    return std::move(piece);
  }

  absl::StatusOr<Candidate> Read(Cut cut) const {
    Candidate candidate;
    importer::ExternalData external(flow_.path());
    WHET_ASSIGN_OR_RETURN(candidate.file, importer::TakeModel(cut.model, external));
    Piece& piece = candidate.piece;
    piece.outputs = candidate.file.outputs;
    piece.data = external.Locations();
    piece.size_inputs = std::move(cut.size_inputs);
    std::set<std::string> seen;
    for (const importer::FileInput& input : candidate.file.inputs) {
      if (std::ranges::count(piece.size_inputs, input.name, &SizeInput::name) == 0) {
        piece.inputs.push_back(input.name);
      }
      for (const auto& [size, name] :
           input.shape.value_or(std::vector<importer::FileDimension>())) {
        if (size || !seen.insert(name).second) continue;
        piece.dimensions.push_back(name);
        if (const std::optional<int64_t> typical = boundary_->TypicalSize(name)) {
          piece.typical_sizes[name] = *typical;
          candidate.options.ranges[name] = {.range = {0, Range::kOpen}, .typical = {*typical}};
        }
      }
    }
    return candidate;
  }

  const Dataflow& flow_;
  const bool take_all_;
  Verdicts verdicts_;
  const Worth worth_;

  // Of the latest round.
  bool whole_ = false;
  std::unique_ptr<Boundary> boundary_;
  std::vector<std::vector<int>> groups_;  // Those that import.
};

}  // namespace

absl::StatusOr<Partition> PartitionFile(const std::filesystem::path& path) {
  WHET_ASSIGN_OR_RETURN(const Dataflow flow, Dataflow::Read(path));
  return Partitioner(flow).Run();
}

}  // namespace whet::partition
