#include "compiler/graph/describe.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_join.h"
#include "compiler/graph/analysis.h"
#include "proto/status.h"

namespace whet {
namespace {

struct DescribedStage {
  const Stage* stage;
  StageInfo info;
};

std::string ShapeText(const Shape& shape) {
  if (shape.empty()) return "1";
  return absl::StrJoin(shape, "x", [](std::string* text, const Extent& extent) {
    const bool bare = extent.is_constant() || extent.AsAtom() != nullptr;
    *text += bare ? extent.ToString() : Cat("(", extent.ToString(), ")");
  });
}

std::string LoopsText(const std::vector<Var>& vars) { return ShapeText(ExtentsOf(vars)); }
std::string CountText(const std::vector<Var>& vars) { return ShapeText({CountOf(vars)}); }

// In the order of execution.
std::vector<DescribedStage> DescribeStages(const Program& workload) {
  const NameSet constants = ConstantTensors(workload);
  std::vector<DescribedStage> stages;
  stages.reserve(workload.stages.size());
  for (const Stage& stage : workload.stages)
    stages.push_back({&stage, AnalyzeStage(stage, constants)});
  return stages;
}

const DescribedStage& Heaviest(const std::vector<DescribedStage>& stages) {
  return *std::ranges::max_element(stages, {}, [](const DescribedStage& s) {
    const StageInfo& info = s.info;
    return std::tuple(info.is_contraction(), info.reduction.has_value(),
                      NominalCount(s.stage->tensor.shape) * NominalCount(ExtentsOf(info.depth)) *
                          NominalCount(ExtentsOf(info.window)));
  });
}

std::string KindName(const DescribedStage& described) {
  const StageInfo& info = described.info;
  const Expr& body = described.stage->body;
  if (!info.reduction) {
    if (Contains(body, Op::kLookup)) return "gather";
    return body->op == Op::kRead || body->op == Op::kWhen ? "copy" : "map";
  }
  if (info.role == StageInfo::Role::kDepthwise) return "depthwise";
  if (info.role == StageInfo::Role::kProduct) return "matmul";
  if (info.role == StageInfo::Role::kWeighted) return info.window.empty() ? "dense" : "conv";
  const Op op = (*info.reduction)->op;
  const char* name = op == Op::kSum ? "sum" : "product";
  if (TakesHighest(op) || TakesLowest(op)) name = TakesHighest(op) ? "max" : "min";
  return Cat(name, info.role == StageInfo::Role::kPool ? " pool" : "");
}

std::string SizeText(const DescribedStage& described) {
  const StageInfo& info = described.info;
  std::vector<Var> rows = described.stage->axes;
  if (!info.reduction) return LoopsText(rows);
  if (info.depth.empty()) return Cat(LoopsText(info.window), " ", LoopsText(rows));
  if (info.role == StageInfo::Role::kProduct) {
    const std::vector<Var> columns = {rows.back()};
    rows.pop_back();
    return Cat(LoopsText(rows), "x", CountText(info.depth), "x", CountText(columns));
  }
  if (info.role != StageInfo::Role::kWeighted) {
    return Cat(rows.empty() ? "" : Cat(LoopsText(rows), "x"), CountText(info.depth));
  }
  std::erase_if(rows, [&](const Var& axis) { return std::ranges::count(info.channels, axis); });
  if (info.window.empty()) {
    return Cat(CountText(rows), "x", CountText(info.depth), "x", CountText(info.channels));
  }
  return Cat(LoopsText(info.window), " ", LoopsText(rows), " ", CountText(info.depth), "->",
             CountText(info.channels));
}

// A name for the whole, where the stages are those of a well-known one.
std::string CompoundName(const std::vector<DescribedStage>& stages) {
  const auto has = [&](Op op) {
    return std::ranges::any_of(
        stages, [&](const DescribedStage& s) { return Contains(s.stage->body, op); });
  };
  const auto contractions = std::ranges::count_if(
      stages, [](const DescribedStage& s) { return s.info.is_contraction(); });
  if (stages.size() < 2 || !has(Op::kSum)) return "";
  if (has(Op::kExp) && (has(Op::kMaxOf) || has(Op::kMaximumOf))) {
    if (contractions == 0) return "softmax";
    if (contractions == 2) return "attention";
  }
  return contractions == 0 && has(Op::kSqrt) ? "norm" : "";
}

}  // namespace

std::string LabelOf(const Program& workload) {
  const std::vector<DescribedStage> stages = DescribeStages(workload);
  const DescribedStage& heaviest = Heaviest(stages);
  const std::optional<Expr>& reduction = heaviest.info.reduction;
  const bool integer = reduction && heaviest.info.is_contraction() && !IsFloat((*reduction)->type);
  const char* prefix = integer ? "integer " : "";
  if (const std::string name = CompoundName(stages); !name.empty()) {
    return Cat(prefix, name, " ", SizeText(heaviest));
  }
  std::vector<std::string> parts;
  for (const DescribedStage& stage : stages) {
    if (&stage == &heaviest) {
      parts.push_back(Cat(KindName(stage), " ", SizeText(stage)));
    } else if (stage.info.role > StageInfo::Role::kReduction) {
      parts.push_back(KindName(stage));
    }
  }
  return Cat(prefix, absl::StrJoin(parts, " + "));
}

std::string FamilyOf(const Program& workload) {
  const std::vector<DescribedStage> stages = DescribeStages(workload);
  const DescribedStage& heaviest = Heaviest(stages);
  const StageInfo& info = heaviest.info;
  const std::string compound = CompoundName(stages);
  std::string family = Cat(compound.empty() ? KindName(heaviest) : compound, " ",
                           TypeName(info.reduction.value_or(heaviest.stage->body)->type));
  if (info.weights || info.role == StageInfo::Role::kPool) {
    if (!info.window.empty()) family += Cat(" ", LoopsText(info.window));
  }
  if (info.weights) {
    family += Cat(" ", CountText(info.depth), "->", CountText(info.channels));
  }
  return family;
}

}  // namespace whet
