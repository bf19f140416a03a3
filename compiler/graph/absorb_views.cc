#include "compiler/graph/absorb_views.h"

#include <algorithm>

#include "compiler/graph/analysis.h"
#include "compiler/graph/inline.h"

namespace whet {
namespace {

constexpr int kMaxViewCost = 6;
// Views that cannot all be absorbed at once are tried one by one, if they are this few.
constexpr int kMaxSeparateTries = 8;

enum class ViewKind : uint8_t { kNone, kPlain, kConcatenation };

bool IsPlainElement(const Expr& expr) {
  if (expr->op == Op::kCast) {
    const Expr& from = expr->operands[0];
    return ByteSize(expr->type) > ByteSize(from->type) && IsPlainElement(from);
  }
  return expr->op == Op::kRead || expr->op == Op::kLiteral;
}

// One tensor with a value around it.
bool IsPaddedElement(const Expr& expr) {
  if (expr->op != Op::kWhen) return IsPlainElement(expr);
  const Expr& fill = expr->operands[1];
  return IsPlainElement(fill) && FreeVars(fill).empty() && IsPaddedElement(expr->operands[0]);
}

bool OnlyChooses(const Expr& expr) {
  bool chooses = true;
  Visit(expr, [&](const Expr& node) { chooses &= node->op == Op::kWhen || IsPlainElement(node); });
  return chooses;
}

ViewKind KindOfView(const Stage& stage, bool constant) {
  const Expr& body = stage.body;
  if (ReductionOf(body) || NodeCount(body) > kMaxFusedNodes) return ViewKind::kNone;
  const bool cheap = ArithmeticCost(body) <= kMaxViewCost;
  if (cheap && Reads(body).empty()) return ViewKind::kPlain;
  if (constant) {
    // Padding and joining constants is work for prepack.
    const bool spread = cheap && !Contains(body, Op::kWhen) && Inflates(body, stage.tensor.shape);
    return IsPlainElement(body) || spread ? ViewKind::kPlain : ViewKind::kNone;
  }
  if (IsPaddedElement(body)) return ViewKind::kPlain;
  return OnlyChooses(body) ? ViewKind::kConcatenation : ViewKind::kNone;
}

// A concatenation that a reduction reads is copied anyway, and then all readers may as well read
// the copy. Under division its guards would cut across vectors.
bool ReadersAbsorbConcatenation(const Program& program, const Stage& concatenation,
                                const std::vector<int>& readers,
                                const std::vector<bool>& accepting) {
  return CountIrregularReads(concatenation.body) == 0 && readers.size() <= kMaxSeparateTries &&
         std::ranges::all_of(readers, [&](int reader) {
           return accepting[reader] &&
                  ReadsEachOnce(program.stages[reader], concatenation.tensor.name);
         });
}

Stage Absorb(Stage stage, const std::vector<const Stage*>& views, const SymbolRanges& ranges) {
  if (views.empty()) return stage;
  if (auto all = TryInline(stage, views, ranges)) return *std::move(all);
  if (views.size() == 1 || views.size() > kMaxSeparateTries) return stage;
  for (const Stage* view : views) {
    if (auto one = TryInline(stage, {view}, ranges)) stage = *std::move(one);
  }
  return stage;
}

Program AbsorbViewsOfKind(Program program, ViewKind wanted, const SymbolRanges& ranges) {
  const NameSet constants = ConstantTensors(program);
  const NameSet outputs(program.outputs.begin(), program.outputs.end());
  auto readers = ReadersOf(program);
  std::vector<bool> accepting;
  for (const Stage& stage : program.stages) {
    accepting.push_back(wanted == ViewKind::kConcatenation && !ReductionOf(stage.body) &&
                        CountIrregularReads(stage.body) == 0 &&
                        NodeCount(stage.body) <= kMaxFusedNodes);
  }
  absl::flat_hash_map<std::string, const Stage*> views;
  for (Stage& stage : program.stages) {
    std::vector<const Stage*> read_views;
    NameSet seen;
    for (const Expr& read : Reads(stage.body)) {
      const auto view = views.find(read->tensor.name);
      if (view != views.end() && seen.insert(view->first).second) {
        read_views.push_back(view->second);
      }
    }
    stage = Absorb(std::move(stage), read_views, ranges);
    const std::string& name = stage.tensor.name;
    if (outputs.contains(name) || KindOfView(stage, constants.contains(name)) != wanted) continue;
    if (wanted == ViewKind::kPlain ||
        ReadersAbsorbConcatenation(program, stage, readers[name], accepting)) {
      views.emplace(name, &stage);
    }
  }
  return RemoveDeadStages(std::move(program));
}

}  // namespace

Program AbsorbViews(Program program, const SymbolRanges& ranges) {
  program = AbsorbViewsOfKind(std::move(program), ViewKind::kPlain, ranges);
  return AbsorbViewsOfKind(std::move(program), ViewKind::kConcatenation, ranges);
}

}  // namespace whet
