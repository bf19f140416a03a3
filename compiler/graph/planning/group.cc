#include "compiler/graph/planning/group.h"

#include <algorithm>

#include "compiler/graph/analysis.h"
#include "compiler/graph/concatenation.h"

namespace whet {
namespace {

// Each stage multiplies the schedules to search.
constexpr int kMaxGroupSize = 7;

// Decides whether a stage joins the group that all its readers are in.
class GroupRules {
 public:
  using Role = StageInfo::Role;

  GroupRules(const Program& program, const NameSet& constants, Grain grain)
      : stages_(program.stages), small_(SmallStages(program)), grain_(grain) {
    const NameSet given = GivenTensors(program);
    for (const Stage& stage : stages_) {
      infos_.push_back(AnalyzeStage(stage, constants));
      roles_.emplace(stage.tensor.name, infos_.back().role);
      alone_.push_back(JoinsComputedTensors(stage, given) ||
                       (grain == Grain::kFine && infos_.back().role >= Role::kPool));
    }
  }

  // The group's last stage comes first in `members`.
  bool Joins(int stage, const std::vector<int>& readers, const std::vector<int>& members) const {
    if (members.size() >= kMaxGroupSize || alone_[stage] || alone_[members[0]]) return false;
    if (grain_ == Grain::kFine && EntersSoftmax(stage, readers)) return false;
    const auto count = [&](Role role) {
      return std::ranges::count(members, role, [&](int member) { return infos_[member].role; });
    };
    const bool weighted = count(Role::kWeighted) + count(Role::kDepthwise) > 0;
    const StageInfo& last = infos_[members[0]];
    // The only reader, if it reads the stage inside its reduction.
    const bool fed = readers.size() == 1 && Feeds(stage, readers[0]);
    const StageInfo& reader = infos_[readers[0]];
    switch (infos_[stage].role) {
      case Role::kElementwise:
        // A normalisation is a workload of its own, which the layers around it then share.
        return !(weighted && Normalises(stage));
      case Role::kReduction:
        // A statistic of what its readers work on: softmax, layer norm, zero-point sums.
        return std::ranges::none_of(
            readers, [&](int r) { return infos_[r].role > Role::kReduction && Feeds(stage, r); });
      case Role::kPool:
        return false;
      case Role::kDepthwise:
        return fed && readers[0] == members[0] && last.is_pointwise();
      case Role::kWeighted:
        return fed && ((reader.role == Role::kPool && ReadsOneTensor(reader)) ||
                       (reader.role == Role::kDepthwise && Expands(stage)));
      case Role::kProduct:
        // Attention's scores.
        return last.role == Role::kProduct && count(Role::kProduct) == 1 &&
               count(Role::kReduction) > 0 && !Feeds(stage, members[0]);
    }
    return false;
  }

 private:
  bool Feeds(int stage, int reader) const {
    return small_[reader] && infos_[reader].reduction &&
           ReadsInReduction(stages_[reader].body, stages_[stage].tensor.name);
  }

  // Whether one reader takes the stage's maximum, and another an exponential.
  bool EntersSoftmax(int stage, const std::vector<int>& readers) const {
    const auto takes_maximum = [&](int reader) {
      return Feeds(stage, reader) && TakesHighest((*infos_[reader].reduction)->op);
    };
    const auto takes_power = [&](int reader) { return Contains(stages_[reader].body, Op::kExp); };
    return std::ranges::any_of(readers, takes_maximum) && std::ranges::any_of(readers, takes_power);
  }

  static bool ReadsOneTensor(const StageInfo& pool) {
    const auto moves = [](const Expr& read) { return !VarsOf(read->indices).empty(); };
    return pool.reduction && std::ranges::count_if(Reads(*pool.reduction), moves) == 1;
  }

  bool Normalises(int stage) const {
    const double elements = NominalCount(stages_[stage].tensor.shape);
    return std::ranges::any_of(Reads(stages_[stage].body), [&](const Expr& read) {
      const auto role = roles_.find(read->tensor.name);
      return role != roles_.end() && role->second == Role::kReduction &&
             NominalCount(read->tensor.shape) < elements;
    });
  }

  // Whether a 1x1 convolution has more channels than its input, so that its output is the tensor
  // worth keeping in cache.
  bool Expands(int stage) const {
    const StageInfo& info = infos_[stage];
    return info.is_pointwise() &&
           NominalCount(ExtentsOf(info.channels)) > NominalCount(ExtentsOf(info.depth));
  }

  const std::vector<Stage>& stages_;
  const std::vector<bool> small_;
  const Grain grain_;
  std::vector<StageInfo> infos_;
  std::vector<bool> alone_;
  absl::flat_hash_map<std::string, Role> roles_;
};

}  // namespace

std::vector<std::vector<int>> GroupStages(const Program& program, Grain grain) {
  const NameSet constants = ConstantTensors(program);
  const NameSet outputs(program.outputs.begin(), program.outputs.end());
  const GroupRules rules(program, constants, grain);
  auto readers = ReadersOf(program);
  std::vector<std::vector<int>> groups;
  std::vector<size_t> group_of(program.stages.size());
  for (int i = static_cast<int>(program.stages.size()) - 1; i >= 0; --i) {
    const std::string& name = program.stages[i].tensor.name;
    if (constants.contains(name)) continue;
    const std::vector<int>& own = readers[name];
    const bool enclosed =
        !outputs.contains(name) && !own.empty() &&
        std::ranges::all_of(own, [&](int reader) { return group_of[reader] == group_of[own[0]]; });
    if (enclosed && rules.Joins(i, own, groups[group_of[own[0]]])) {
      group_of[i] = group_of[own[0]];
    } else {
      group_of[i] = groups.size();
      groups.emplace_back();
    }
    groups[group_of[i]].push_back(i);
  }
  for (std::vector<int>& group : groups) std::ranges::reverse(group);
  std::ranges::reverse(groups);
  return groups;
}

}  // namespace whet
