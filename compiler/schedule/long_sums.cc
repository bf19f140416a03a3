#include "compiler/schedule/long_sums.h"

#include <algorithm>
#include <set>
#include <vector>

#include "compiler/ir/index_bounds.h"
#include "compiler/schedule/ir_queries.h"

namespace whet {
namespace {

// Matrix products and convolutions keep the arithmetic units busy. Those of the usual depths pay
// nothing, and the others a percent or two.
constexpr int64_t kLongestPlainProduct = 5120;
constexpr int64_t kProductRun = 512;
// A product with a vector that is longer than this is no layer, but a weighted mean of an image.
constexpr int64_t kDeepestLayer = 1 << 16;
// Other sums wait for memory, which hides most of the cost of short runs.
constexpr int64_t kLongestPlainSum = 128;
constexpr int64_t kShortRun = 16;
// A mean is subtracted from the values that it came from, so its last bit counts. This many equal
// terms add up exactly.
constexpr int64_t kMeanRun = 4;

// Counts the reads that vary with the sum and are reused: they lack an axis that another one has.
int CountReusedReads(const Expr& reduction) {
  std::vector<std::set<Var>> axes;
  for (const Expr& read : Reads(reduction)) {
    std::set<Var> vars = FreeVars(read);
    size_t summed = 0;
    for (const Var& var : reduction->vars) summed += vars.erase(var);
    if (summed > 0) axes.push_back(std::move(vars));
  }
  return static_cast<int>(std::ranges::count_if(axes, [&](const std::set<Var>& own) {
    return std::ranges::any_of(
        axes, [&](const std::set<Var>& other) { return !std::ranges::includes(own, other); });
  }));
}

}  // namespace

std::optional<SumRuns> RunsOfSum(const Expr& reduction, int lanes) {
  if (reduction->op != Op::kSum || !IsFloat(reduction->type)) return std::nullopt;
  const Extent count = CountOf(reduction->vars);
  // A product of two matrices reuses both. One with a vector, or a depthwise filter, reuses one.
  const int reused = CountReusedReads(reduction);
  const Expr& term = reduction->operands[0];
  const bool product = reused > 1 || (reused == 1 && IsSumOfProducts(reduction) &&
                                      count.AsConstant().value_or(0) <= kDeepestLayer);
  const Index excess = count - (product ? kLongestPlainProduct : kLongestPlainSum) * lanes - 1;
  if (NumericBounds(excess).highest < 0) return std::nullopt;
  if (product) return SumRuns{excess, kProductRun};
  const bool square = term->op == Op::kMul && term->operands[0].get() == term->operands[1].get();
  return SumRuns{excess, square || term->op == Op::kWhen ? kShortRun : kMeanRun};
}

}  // namespace whet
