#include "compiler/graph/describe.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/strings/str_join.h"
#include "compiler/graph/analysis.h"
#include "proto/status.h"

namespace whet {
namespace {

// By Computation.
constexpr std::array kComputationNames = {"copy", "map",     "gather",    "sum",    "product",
                                          "max",  "min",     "depthwise", "matmul", "dense",
                                          "conv", "softmax", "attention", "norm"};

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

const DescribedStage& Heaviest(const std::vector<DescribedStage>& stages) {
  return *std::ranges::max_element(stages, {}, [](const DescribedStage& s) {
    const StageInfo& info = s.info;
    return std::tuple(info.is_contraction(), info.reduction.has_value(),
                      NominalCount(s.stage->tensor.shape) * NominalCount(ExtentsOf(info.depth)) *
                          NominalCount(ExtentsOf(info.window)));
  });
}

Computation ComputationOf(const DescribedStage& described) {
  using enum Computation;
  const StageInfo& info = described.info;
  const Expr& body = described.stage->body;
  if (!info.reduction) {
    if (Contains(body, Op::kLookup)) return kGather;
    return body->op == Op::kRead || body->op == Op::kWhen ? kCopy : kMap;
  }
  if (info.role == StageInfo::Role::kDepthwise) return kDepthwise;
  if (info.role == StageInfo::Role::kProduct) return kMatmul;
  if (info.role == StageInfo::Role::kWeighted) return info.window.empty() ? kDense : kConv;
  const Op op = (*info.reduction)->op;
  if (TakesHighest(op) || TakesLowest(op)) return TakesHighest(op) ? kMax : kMin;
  return op == Op::kSum ? kSum : kProduct;
}

std::string KindName(const DescribedStage& described) {
  return Cat(kComputationNames[static_cast<size_t>(ComputationOf(described))],
             described.info.role == StageInfo::Role::kPool ? " pool" : "");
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

// What the stages compute together, if that is well known.
std::optional<Computation> CompoundOf(const std::vector<DescribedStage>& stages) {
  const auto has = [&](Op op) {
    return std::ranges::any_of(
        stages, [&](const DescribedStage& s) { return Contains(s.stage->body, op); });
  };
  const auto contractions = std::ranges::count_if(
      stages, [](const DescribedStage& s) { return s.info.is_contraction(); });
  if (stages.size() < 2 || !has(Op::kSum)) return std::nullopt;
  if (has(Op::kExp) && (has(Op::kMaxOf) || has(Op::kMaximumOf))) {
    if (contractions == 0) return Computation::kSoftmax;
    if (contractions == 2) return Computation::kAttention;
  }
  return contractions == 0 && has(Op::kSqrt) ? std::optional(Computation::kNorm) : std::nullopt;
}

}  // namespace

Description DescribeWorkload(const Program& workload) {
  const NameSet constants = ConstantTensors(workload);
  std::vector<DescribedStage> stages;
  for (const Stage& each : workload.stages)
    stages.push_back({&each, AnalyzeStage(each, constants)});
  const DescribedStage& heaviest = Heaviest(stages);
  const StageInfo& info = heaviest.info;
  const std::optional<Computation> compound = CompoundOf(stages);
  const std::string name =
      compound ? kComputationNames[static_cast<size_t>(*compound)] : KindName(heaviest);
  const std::string sizes = SizeText(heaviest);
  const Type type = info.reduction.value_or(heaviest.stage->body)->type;

  std::vector<std::string> parts;
  for (const DescribedStage& stage : stages) {
    if (&stage == &heaviest) {
      parts.push_back(Cat(name, " ", sizes));
    } else if (!compound && stage.info.role > StageInfo::Role::kReduction) {
      parts.push_back(KindName(stage));
    }
  }
  const char* prefix = info.is_contraction() && !IsFloat(type) ? "integer " : "";

  const bool slides = (info.weights || info.role == StageInfo::Role::kPool) && !info.window.empty();
  const std::string window = slides ? Cat(" ", LoopsText(info.window)) : "";
  std::string family = Cat(name, " ", TypeName(type), window);
  if (info.weights) family += Cat(" ", CountText(info.depth), "->", CountText(info.channels));
  return {compound.value_or(ComputationOf(heaviest)), Cat(prefix, absl::StrJoin(parts, " + ")),
          sizes, family, name + window};
}

}  // namespace whet
