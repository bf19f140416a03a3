#include "compiler/graph/passes/fuse.h"

#include <algorithm>
#include <set>

#include "compiler/graph/analysis.h"
#include "compiler/graph/concatenation.h"
#include "compiler/graph/passes/inline.h"

namespace whet {
namespace {

constexpr int kMaxRepeatedCost = 2;
constexpr int kMaxRepeats = 4;
constexpr int kNoAnchor = -1;

// For each stage, the latest reduction whose epilogue it could be part of.
std::vector<int> Anchors(const Program& program, const NameSet& constants) {
  std::vector<int> anchors;
  absl::flat_hash_map<std::string, int> by_name;
  for (const Stage& stage : program.stages) {
    int anchor = kNoAnchor;
    if (ReductionOf(stage.body)) {
      anchor = static_cast<int>(anchors.size());
    } else if (NodeCount(stage.body) <= kMaxFusedNodes) {
      for (const Expr& read : Reads(stage.body)) {
        const std::string& name = read->tensor.name;
        const auto found = by_name.find(name);
        if (found != by_name.end() && found->second > anchor && ReadsEachOnce(stage, name) &&
            !ReadsUnderGuard(stage.body, name)) {
          anchor = found->second;
        }
      }
    }
    if (!constants.contains(stage.tensor.name)) by_name.emplace(stage.tensor.name, anchor);
    anchors.push_back(anchor);
  }
  return anchors;
}

bool CanJoin(const Stage& producer, const Stage& reader) {
  const std::string& name = producer.tensor.name;
  if (!ReadsEachOnce(reader, name)) return false;
  return !ReductionOf(producer.body) ||
         (!ReductionOf(reader.body) && !ReadsUnderGuard(reader.body, name));
}

// Inlines stages into their only reader. Going backwards, the two sides of a diamond such as
// x * sigmoid(x) have become one reader by the time that x is reached.
Program JoinOnlyReaders(Program program, const NameSet& constants, const SymbolRanges& ranges,
                        const std::function<bool(int producer, int reader)>& wanted) {
  const NameSet outputs(program.outputs.begin(), program.outputs.end());
  absl::flat_hash_map<std::string, std::set<int>> readers;
  const std::vector<bool> small = SmallStages(program);
  const NameSet given = GivenTensors(program);
  for (int i = static_cast<int>(program.stages.size()) - 1; i >= 0; --i) {
    const Stage& stage = program.stages[i];
    const std::string& name = stage.tensor.name;
    int home = i;
    if (const std::set<int>& own = readers[name]; own.size() == 1 && !outputs.contains(name)) {
      const int only = *own.begin();
      Stage& reader = program.stages[only];
      if (small[only] && wanted(i, only) &&
          constants.contains(name) == constants.contains(reader.tensor.name) &&
          CanJoin(stage, reader) && !JoinsComputedTensors(stage, given)) {
        if (auto fused = TryInline(reader, {&stage}, ranges)) {
          reader = *std::move(fused);
          home = only;
        }
      }
    }
    for (const Expr& read : Reads(stage.body)) readers[read->tensor.name].insert(home);
  }
  return RemoveDeadStages(std::move(program));
}

// The bytes that an element-wise stage reads for each element, not counting broadcasts.
int BytesRead(const Stage& stage) {
  const double elements = NominalCount(stage.tensor.shape);
  int bytes = 0;
  for (const Expr& read : Reads(stage.body)) {
    if (NominalCount(read->tensor.shape) >= elements) bytes += ByteSize(read->type);
  }
  return bytes;
}

// Repeating the stage in each reader moves no more data than reading its result would.
bool IsWorthRepeating(const Stage& stage) {
  return !ReductionOf(stage.body) && !Contains(stage.body, Op::kWhen) &&
         CountIrregularReads(stage.body) == 0 && ArithmeticCost(stage.body) <= kMaxRepeatedCost &&
         (NominalCount(stage.tensor.shape) == 1 || BytesRead(stage) <= ByteSize(stage.tensor.type));
}

Program RepeatCheapStages(Program program, const NameSet& constants, const SymbolRanges& ranges) {
  const NameSet outputs(program.outputs.begin(), program.outputs.end());
  auto readers = ReadersOf(program);
  const std::vector<bool> small = SmallStages(program);
  for (const Stage& stage : program.stages) {
    const std::string& name = stage.tensor.name;
    const std::vector<int>& own = readers[name];
    if (outputs.contains(name) || constants.contains(name) || own.size() > kMaxRepeats ||
        !IsWorthRepeating(stage)) {
      continue;
    }
    std::vector<Stage> fused;
    for (const int position : own) {
      if (!small[position]) break;
      const Stage& reader = program.stages[position];
      if (ReadsInReduction(reader.body, name) && !ReadsEachOnce(reader, name)) break;
      std::optional<Stage> attempt = TryInline(reader, {&stage}, ranges);
      if (!attempt) break;
      fused.push_back(*std::move(attempt));
    }
    if (fused.size() < own.size()) continue;
    for (size_t i = 0; i < own.size(); ++i) program.stages[own[i]] = std::move(fused[i]);
  }
  return RemoveDeadStages(std::move(program));
}

}  // namespace

Program Fuse(Program program, const SymbolRanges& ranges) {
  const NameSet constants = ConstantTensors(program);
  // A stage that widens, such as dequantisation, belongs with its reader: what is stored is narrow.
  std::vector<bool> widens;
  for (const Stage& stage : program.stages) {
    const int bytes = ReductionOf(stage.body) ? 0 : BytesRead(stage);
    widens.push_back(bytes > 0 && bytes < ByteSize(stage.tensor.type));
  }
  program = JoinOnlyReaders(std::move(program), constants, ranges,
                            [&](int producer, int /*reader*/) { return widens[producer]; });
  // Epilogues go before other chains. Otherwise the activation after a convolution would join the
  // pool or the residual sum that reads it, where it costs more.
  const std::vector<int> anchors = Anchors(program, constants);
  program = JoinOnlyReaders(std::move(program), constants, ranges, [&](int producer, int reader) {
    return anchors[producer] != kNoAnchor && anchors[producer] == anchors[reader];
  });
  program = JoinOnlyReaders(std::move(program), constants, ranges, [](int, int) { return true; });
  // A concatenation that has taken in its element-wise producers can now join its own reader.
  const auto chooses = [](const Stage& stage) { return stage.body->op == Op::kWhen; };
  if (std::ranges::any_of(program.stages, chooses)) {
    program = JoinOnlyReaders(std::move(program), constants, ranges, [](int, int) { return true; });
  }
  return RepeatCheapStages(std::move(program), constants, ranges);
}

}  // namespace whet
