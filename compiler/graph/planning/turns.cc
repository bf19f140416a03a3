#include "compiler/graph/planning/turns.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <string>

#include "proto/status.h"

namespace whet {
namespace {

// A guess, for a loop that ends by a condition.
constexpr double kTurnsUntilCondition = 32;

class TurnCounter {
 public:
  explicit TurnCounter(const Model& model) : sizes_(CommonestSizes(model.dimensions)) {
    for (const Tensor& output : model.Outputs()) NoteUse(output, 1);
    Count(model.flow, 1);
  }

  double TurnsOf(const std::string& tensor) const {
    const auto found = fewest_.find(tensor);
    return found == fewest_.end() ? 1 : found->second;
  }

 private:
  void NoteUse(const Tensor& tensor, double turns) {
    double& fewest = fewest_.try_emplace(tensor.name, turns).first->second;
    fewest = std::min(fewest, turns);
  }

  void Count(const Block& block, double turns) {
    for (const Action& action : block) {
      if (const auto* loop = std::get_if<Loop>(&action.what)) {
        CountLoop(*loop, turns);
        continue;
      }
      for (const Tensor& tensor : FootprintOf(action).reads) NoteUse(tensor, turns);
      if (const auto* branch = std::get_if<Branch>(&action.what)) {
        for (const Branch::Arm& arm : branch->arms) Count(arm.block, turns);
      }
    }
  }

  void CountLoop(const Loop& loop, double outside) {
    double own = loop.most_turns ? static_cast<double>(loop.most_turns->Evaluate(sizes_))
                                 : kTurnsUntilCondition;
    if (loop.condition) own = std::min(own, kTurnsUntilCondition);
    const double inside = std::min(outside * std::max(own, 1.0), kMostTurns);
    for (const Loop::Carried& carried : loop.carried) {
      NoteUse(carried.initial, outside);
      NoteUse(carried.next, inside);
    }
    for (const Loop::Scanned& scanned : loop.scanned) NoteUse(scanned.whole, outside);
    for (const Loop::Collected& collected : loop.collected) NoteUse(collected.piece, inside);
    Count(loop.body, inside);
  }

  const Sizes sizes_;
  std::map<std::string, double> fewest_;  // Turns, over the uses of each tensor.
};

}  // namespace

std::vector<double> TurnsOfOutputs(const Model& model) {
  if (model.flow.empty()) return {};
  const TurnCounter counter(model);
  std::vector<double> turns;
  for (const std::string& output : model.program.outputs) turns.push_back(counter.TurnsOf(output));
  if (std::ranges::all_of(turns, [](double each) { return each == 1; })) turns.clear();
  return turns;
}

void WeighByTurns(std::span<const double> turns, Alternatives& alternatives) {
  if (turns.empty()) return;
  const CoverProblem& problem = alternatives.problem;
  const auto made_by = [&](size_t option) {
    return problem.forms[problem.options[option].output].tensor;
  };
  std::map<int, double> by_tensor;
  const auto note_use = [&](int form, double times) {
    double& fewest = by_tensor.try_emplace(problem.forms[form].tensor, times).first->second;
    fewest = std::min(fewest, times);
  };
  for (size_t i = 0; i < turns.size(); ++i) note_use(problem.wanted[i], turns[i]);
  std::vector<size_t> readers_first(problem.options.size());
  std::iota(readers_first.begin(), readers_first.end(), 0);
  std::ranges::stable_sort(readers_first, std::greater(), made_by);
  for (const size_t position : readers_first) {
    const auto found = by_tensor.find(made_by(position));
    if (found == by_tensor.end()) continue;
    const double times = found->second;
    for (const int input : problem.options[position].inputs) note_use(input, times);
    Option& option = alternatives.options[position];
    if (option.step) option.step->turns = times;
    for (auto& [point, weight] : option.points) weight *= times;
  }
}

absl::StatusOr<Alternatives> FindAlternatives(const Model& model, const Scope& scope,
                                              const PassObserver& observer) {
  WHET_ASSIGN_OR_RETURN(Alternatives alternatives,
                        FindAlternatives(model.program, model.dimensions, scope, observer));
  WeighByTurns(TurnsOfOutputs(model), alternatives);
  return alternatives;
}

}  // namespace whet
