#include "compiler/backends/view.h"

#include <algorithm>
#include <set>

#include "compiler/schedule/implementations/implementation.h"

namespace whet::patterns {

Vars Concatenated(Vars first, const Vars& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

bool Contains(std::span<const Var> vars, const Var& var) {
  return std::ranges::find(vars, var) != vars.end();
}

std::optional<Linear> Linear::Of(const Index& index) {
  const std::set<Var> vars = VarsOf({index});
  Linear linear{index};
  for (const Var& var : vars) {
    const std::optional<Index> stride = index.StrideOf(var);
    const auto varies = [&](const Var& other) { return stride->Uses(other); };
    if (!stride || std::ranges::any_of(vars, varies)) return std::nullopt;
    linear.strides.emplace(var, *stride);
    linear.offset = linear.offset - *stride * var;
  }
  return linear;
}

Extent Linear::StrideOf(const Var& var) const {
  const auto found = strides.find(var);
  return found == strides.end() ? Extent(0) : found->second;
}

bool Linear::Continues(const Var& outer, const Var& inner) const {
  return StrideOf(outer) == StrideOf(inner) * inner.extent();
}

std::optional<Vars> AsOneVariable(const Vars& vars, std::span<const Linear> addresses) {
  for (const Var& innermost : vars) {
    Vars chain = {innermost};
    const auto continues = [&](const Var& var) {
      return !Contains(chain, var) && std::ranges::all_of(addresses, [&](const Linear& address) {
        return address.Continues(var, chain.front());
      });
    };
    for (auto next = vars.end(); (next = std::ranges::find_if(vars, continues)) != vars.end();) {
      chain.insert(chain.begin(), *next);
    }
    if (chain.size() == vars.size()) return chain;
  }
  return vars.empty() ? std::optional(vars) : std::nullopt;
}

std::optional<View> View::OfRead(const Expr& read) {
  std::optional<Linear> address = Linear::Of(Flatten(read->indices, read->tensor.shape));
  if (!address) return std::nullopt;
  return View{{read->tensor}, *std::move(address)};
}

View View::OfResult(const Stage& stage) {
  View view{{stage.tensor}};
  const std::span<const Var> axes = stage.axes;
  for (size_t i = 0; i < axes.size(); ++i) {
    view.address.strides.emplace(axes[i], CountOf(axes.subspan(i + 1)));
  }
  return view;
}

std::optional<View> View::OfConstant(const Program& workload, const Expr& expr, const Vars& vars) {
  const auto is_listed = [&](const Var& var) { return Contains(vars, var); };
  if (!std::ranges::all_of(FreeVars(expr), is_listed)) return std::nullopt;
  const Stage stage{{UnusedName(workload, "plain"), expr->type, ExtentsOf(vars)}, vars, expr};
  Program prepack{.stages = {stage}, .outputs = {stage.tensor.name}};
  const std::vector<Expr> reads = Reads(expr);
  for (const Operand& operand : workload.operands) {
    const auto is_read = [&](const Expr& read) { return read->tensor.name == operand.tensor.name; };
    if (std::ranges::any_of(reads, is_read)) prepack.operands.push_back(operand);
  }
  if (!Symbols(prepack).empty()) return std::nullopt;
  View view = OfResult(stage);
  view.argument.prepack = std::move(prepack);
  return view;
}

bool SetBatch(LibraryCall& call, const Vars& batch) {
  if (batch.size() > kWhetBatchRank) return false;
  for (size_t d = 0; d < batch.size(); ++d) call.Set(call.operation.batch[d], batch[d].extent());
  return true;
}

WhetView& SetView(LibraryCall& call, WhetRole role, const View& view, const Vars& batch) {
  WhetView& written = call.operation.views[role];
  call.arguments.push_back(view.argument);
  written.argument = std::ssize(call.arguments);
  call.Set(written.offset, view.address.offset);
  for (size_t d = 0; d < batch.size(); ++d) {
    call.Set(written.batch_strides[d], view.address.StrideOf(batch[d]));
  }
  return written;
}

}  // namespace whet::patterns
