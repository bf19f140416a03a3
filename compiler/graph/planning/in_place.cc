#include "compiler/graph/planning/in_place.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

namespace whet {
namespace {

// Where a form lies if it lies in a whole.
struct Home {
  const Join* whole;
  int64_t offset;
  int64_t row;
};
using Homes = std::map<int, Home>;

// Where the join itself lies, if its pieces can be or already are side by side.
std::optional<Home> Settle(const Join& join, Homes& homes) {
  const auto& pieces = join.concatenation.pieces;
  const auto housed = [&](int form) { return homes.contains(form); };
  if (std::ranges::none_of(join.pieces, housed)) {
    for (size_t i = 0; i < pieces.size(); ++i) {
      homes[join.pieces[i]] = {&join, pieces[i].offset, pieces[i].row};
    }
  }
  if (!std::ranges::all_of(join.pieces, housed)) return std::nullopt;
  const Home& first = homes.at(join.pieces[0]);
  for (size_t i = 0; i < pieces.size(); ++i) {
    const Home& home = homes.at(join.pieces[i]);
    if (home.whole != first.whole || home.offset != first.offset + pieces[i].offset ||
        home.row != pieces[i].row) {
      return std::nullopt;
    }
  }
  return Home{first.whole, first.offset, join.concatenation.row_stride};
}

bool HasRowsOf(const Tensor& tensor, int64_t row) {
  Extent elements = 1;
  for (const Extent& extent : std::views::reverse(tensor.shape)) {
    if (elements == row) break;
    elements = elements * extent;
  }
  return elements == row;
}

// `rows` has the length of a row of each form that may be strided, by its name.
void MarkDenseForms(const std::map<std::string, std::pair<int, int64_t>>& rows,
                    Alternatives& alternatives) {
  for (size_t i = 0; i < alternatives.options.size(); ++i) {
    const std::optional<Step>& step = alternatives.options[i].step;
    if (!step) continue;
    const Workload& workload = alternatives.workloads[step->workload];
    for (const auto& [own_name, name] : step->tensors) {
      const auto found = rows.find(name);
      if (found == rows.end()) continue;
      const auto [form, row] = found->second;
      const Operand* operand = workload.program.FindOperand(own_name);
      const Tensor& tensor =
          operand != nullptr ? operand->tensor : workload.program.FindStage(own_name)->tensor;
      if (!workload.IsGenerated() || !HasRowsOf(tensor, row)) {
        alternatives.problem.options[i].dense.push_back(form);
      }
    }
  }
}

}  // namespace

void AddInPlaceOptions(std::vector<Join> joins, FreshNames& names, Alternatives& alternatives) {
  CoverProblem& problem = alternatives.problem;
  // The caller's tensors are where the caller has them, and parts do not nest.
  std::set<int> fixed(problem.wanted.begin(), problem.wanted.end());
  const std::set<int> wanted = fixed;
  for (const Join& join : joins) fixed.insert(join.output);
  std::erase_if(joins, [&](const Join& join) {
    return std::ranges::any_of(
        join.pieces, [&](int form) { return fixed.contains(form) || problem.forms[form].given; });
  });
  std::ranges::stable_sort(joins, std::greater(), [](const Join& j) { return j.pieces.size(); });

  Homes homes;
  std::map<std::string, std::pair<int, int64_t>> strided_rows;
  for (const Join& join : joins) {
    const std::optional<Home> own = Settle(join, homes);
    if (!own || (own->whole != &join && wanted.contains(join.output))) continue;
    const Concatenation& whole = own->whole->concatenation;
    const std::string& whole_name = alternatives.names[own->whole->output];
    Option option = join.option;
    option.whole_bytes = whole.rows * whole.row_stride * ByteSize(join.type);
    CoverProblem::Option wiring{join.output, join.pieces};
    const auto place = [&](int form, const Home& home) {
      Part& part = option.parts[alternatives.names[form]] = {whole_name, home.offset};
      if (whole.rows == 1 || home.row == whole.row_stride) return;
      part.row = home.row;
      part.row_stride = whole.row_stride;
      wiring.strided.push_back(form);
      strided_rows[alternatives.names[form]] = {form, home.row};
    };
    for (const int form : join.pieces) place(form, homes.at(form));
    if (own->whole != &join) {
      place(join.output, *own);
    } else {
      alternatives.spare_names[whole_name] = names.Next("whole");
    }
    alternatives.options.push_back(std::move(option));
    problem.options.push_back(std::move(wiring));
  }
  if (!strided_rows.empty()) MarkDenseForms(strided_rows, alternatives);
}

}  // namespace whet
