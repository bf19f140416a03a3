#include "compiler/graph/analysis.h"

#include <algorithm>

#include "compiler/ir/index_bounds.h"
#include "compiler/schedule/sum_of_products.h"

namespace whet {
namespace {

bool HasVar(const Index& index) { return !VarsOf({index}).empty(); }

bool ReadsTensor(const Expr& expr, const std::string& tensor) {
  return std::ranges::any_of(Reads(expr), [&](const Expr& r) { return r->tensor.name == tensor; });
}

std::vector<Index> ReadIndices(const Expr& expr) {
  std::vector<Index> indices;
  for (const Expr& read : Reads(expr)) {
    indices.insert(indices.end(), read->indices.begin(), read->indices.end());
  }
  return indices;
}

// Whether both factors vary with the sum, and one is reused along some axis of the other.
bool IsContraction(const Stage& stage, const Expr& sum, const SumOfProducts& products) {
  const std::set<Var> left = FreeVars(products.data);
  const std::set<Var> right = FreeVars(products.weights);
  const auto in_both = [&](const Var& var) { return left.contains(var) && right.contains(var); };
  const auto in_one = [&](const Var& var) { return left.contains(var) != right.contains(var); };
  return std::ranges::any_of(sum->vars, in_both) && std::ranges::any_of(stage.axes, in_one);
}

std::vector<Var> ChannelsOf(const Stage& stage, const Expr& weights, const Expr& reduction) {
  std::vector<Index> indices = ReadIndices(weights);
  std::erase_if(indices, [&](const Index& index) { return UsesAny(index, reduction->vars); });
  std::vector<Var> channels = stage.axes;
  const auto keep_if = [&](const auto& test) {
    std::erase_if(channels, [&](const Var& axis) {
      return std::ranges::none_of(indices, [&](const Index& index) { return test(index, axis); });
    });
    return channels;
  };
  std::vector<Var> varying = keep_if([](const Index& i, const Var& v) { return i.Uses(v); });
  // A pixel that only picks a phase of the weights, as x % 2 does, is no channel.
  keep_if([](const Index& i, const Var& v) { return i.StrideOf(v).value_or(0) != 0; });
  return channels.empty() ? varying : channels;
}

void FindWindow(const Stage& stage, const Expr& data, StageInfo& info, const Expr& reduction) {
  std::vector<Index> sliding = ReadIndices(data);
  std::erase_if(sliding, [&](const Index& index) {
    return !UsesAny(index, stage.axes) || UsesAny(index, info.channels);
  });
  for (const Var& var : reduction->vars) {
    const bool slides = std::ranges::any_of(sliding, [&](const Index& index) {
      return index.Uses(var) && (info.weights || index.StrideOf(var));
    });
    (slides ? info.window : info.depth).push_back(var);
  }
}

}  // namespace

double NominalCount(const Shape& shape) {
  constexpr int64_t kMiddlingSize = 128;
  double count = 1;
  for (const Extent& extent : shape) {
    count *= static_cast<double>(std::max<int64_t>(ValueWithSymbolsAt(extent, kMiddlingSize), 1));
  }
  return count;
}

int NodeCount(const Expr& expr) {
  int count = 0;
  Visit(expr, [&](const Expr&) { ++count; });
  return count;
}

NodeSet NodesOver(const Expr& expr, const std::function<bool(const Expr&)>& test) {
  NodeSet nodes;
  const auto is_over = [&](const Expr& operand) { return nodes.contains(operand.get()); };
  Visit(expr, [&](const Expr& node) {
    if (test(node) || std::ranges::any_of(node->operands, is_over)) nodes.insert(node.get());
  });
  return nodes;
}

NodeSet NodesOverReductions(const Expr& expr) {
  return NodesOver(expr, [](const Expr& node) { return IsReduction(node->op); });
}

const Expr& Unwidened(const Expr& expr) {
  return ByteSize(Uncast(expr)->type) < ByteSize(expr->type) ? Unwidened(Uncast(expr)) : expr;
}

std::optional<Expr> ReductionOf(const Expr& expr) {
  std::optional<Expr> found;
  Visit(expr, [&](const Expr& node) {
    if (IsReduction(node->op)) found = node;
  });
  return found;
}

int ArithmeticCost(const Expr& expr) {
  int cost = 0;
  Visit(expr, [&](const Expr& node) {
    const Op op = node->op;
    if (IsTranscendental(op)) {
      cost += 16;
    } else if (op == Op::kDiv || op == Op::kRem || op == Op::kSqrt || op == Op::kLookup) {
      cost += 8;
    } else if (op != Op::kRead && op != Op::kLiteral) {
      cost += 1;
    }
  });
  return cost;
}

bool IsIrregular(const Index& index) {
  return std::ranges::any_of(index.terms(), [](const Index::Term& term) {
    return std::ranges::any_of(term.factors, [](const AtomRef& atom) {
      return atom->has_operands() && (HasVar(atom->a) || HasVar(atom->b));
    });
  });
}

bool HasIrregularAddress(const Expr& read) {
  return std::ranges::any_of(read->indices, IsIrregular) &&
         IsIrregular(Flatten(read->indices, read->tensor.shape));
}

int CountIrregularReads(const Expr& expr) {
  return static_cast<int>(std::ranges::count_if(Reads(expr), [](const Expr& read) {
    return std::ranges::any_of(read->indices, IsIrregular);
  }));
}

int CountIrregularReads(const Program& program) {
  int count = 0;
  for (const Stage& stage : program.stages) count += CountIrregularReads(stage.body);
  return count;
}

absl::flat_hash_map<std::string, std::vector<int>> ReadersOf(const Program& program) {
  absl::flat_hash_map<std::string, std::vector<int>> readers;
  for (int i = 0; i < program.stages.size(); ++i) {
    for (const Expr& read : Reads(program.stages[i].body)) {
      std::vector<int>& list = readers[read->tensor.name];
      if (list.empty() || list.back() != i) list.push_back(i);
    }
  }
  return readers;
}

std::vector<bool> SmallStages(const Program& program) {
  std::vector<bool> small;
  for (const Stage& stage : program.stages) small.push_back(NodeCount(stage.body) < kMaxFusedNodes);
  return small;
}

bool ReadsEachOnce(const Stage& stage, const std::string& tensor) {
  std::vector<Expr> reads = Reads(stage.body);
  std::erase_if(reads, [&](const Expr& read) { return read->tensor.name != tensor; });
  if (reads.empty()) return true;
  const std::vector<Index>& position = reads[0]->indices;
  if (std::ranges::any_of(reads, [&](const Expr& read) { return read->indices != position; })) {
    return false;
  }
  std::vector<Var> loops = stage.axes;
  if (const auto reduction = ReductionOf(stage.body);
      reduction && ReadsTensor(*reduction, tensor)) {
    loops.insert(loops.end(), (*reduction)->vars.begin(), (*reduction)->vars.end());
  }
  std::erase_if(loops, IsUnit);
  if (VarsOf(position) != std::set<Var>(loops.begin(), loops.end())) return false;
  const auto one_loop = [](const Index& i) { return !IsIrregular(i) && VarsOf({i}).size() <= 1; };
  return std::ranges::all_of(position, one_loop) ||
         ProveNonNegative(ElementCount(reads[0]->tensor.shape) - CountOf(loops));
}

bool ReadsUnderGuard(const Expr& expr, const std::string& tensor) {
  const NodeSet reading = NodesOver(
      expr, [&](const Expr& node) { return node->op == Op::kRead && node->tensor.name == tensor; });
  return std::ranges::any_of(reading, [](const ExprNode* node) {
    return node->op == Op::kWhen || node->op == Op::kLookup;
  });
}

bool ReadsInReduction(const Expr& expr, const std::string& tensor) {
  const std::optional<Expr> reduction = ReductionOf(expr);
  return reduction && ReadsTensor(*reduction, tensor);
}

NameSet ConstantTensors(const Program& program) {
  const NameSet outputs(program.outputs.begin(), program.outputs.end());
  NameSet constants;
  for (const Operand& operand : program.operands) {
    if (operand.constant) constants.insert(operand.tensor.name);
  }
  for (const Stage& stage : program.stages) {
    if (!outputs.contains(stage.tensor.name) &&
        std::ranges::none_of(stage.tensor.shape, HasSymbol) && IsConstant(stage.body, constants)) {
      constants.insert(stage.tensor.name);
    }
  }
  return constants;
}

bool IsConstant(const Expr& expr, const NameSet& constants) {
  return !AnyNode(expr, [&](const Expr& node) {
    return (node->op == Op::kRead && !constants.contains(node->tensor.name)) ||
           std::ranges::any_of(node->indices, HasSymbol) ||
           std::ranges::any_of(node->tensor.shape, HasSymbol) ||
           std::ranges::any_of(ExtentsOf(node->vars), HasSymbol);
  });
}

bool Inflates(const Expr& expr, const Shape& shape) {
  if (ReductionOf(expr)) return false;
  double most_elements = 1;
  double most_bytes = 0;
  for (const Expr& read : Reads(expr)) {
    const double elements = NominalCount(read->tensor.shape);
    most_elements = std::max(most_elements, elements);
    most_bytes = std::max(most_bytes, elements * ByteSize(read->type));
  }
  const double elements = NominalCount(shape);
  const bool matrix = std::ranges::count_if(shape, [](const Extent& e) { return e != 1; }) > 1;
  return elements > most_elements || (matrix && elements * ByteSize(expr->type) > most_bytes);
}

StageInfo AnalyzeStage(const Stage& stage, const NameSet& constants) {
  using Role = StageInfo::Role;
  const std::optional<Expr> found = ReductionOf(stage.body);
  if (!found) return {};
  const Expr& reduction = *found;
  StageInfo info{.role = Role::kReduction, .reduction = reduction};
  const std::optional<SumOfProducts> products =
      AsSumOfProducts(reduction, [&](const Expr& factor) { return IsConstant(factor, constants); });
  if (!products || !IsContraction(stage, reduction, *products)) {
    FindWindow(stage, reduction->operands[0], info, reduction);
    if (info.depth.empty()) info.role = Role::kPool;
    return info;
  }
  if (!products->weighted) {
    info.role = Role::kProduct;
    info.depth = reduction->vars;
    return info;
  }
  info.weights = products->weights;
  info.channels = ChannelsOf(stage, products->weights, reduction);
  FindWindow(stage, products->data, info, reduction);
  const std::vector<Index> indices = ReadIndices(products->data);
  const bool separate = std::ranges::all_of(info.channels, [&](const Var& channel) {
    return std::ranges::any_of(indices, [&](const Index& i) { return i.Uses(channel); });
  });
  info.role = separate && info.depth.empty() ? Role::kDepthwise : Role::kWeighted;
  return info;
}

}  // namespace whet
