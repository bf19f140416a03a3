#include "compiler/graph/planning/in_place.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

namespace whet {
namespace {

// Where a form is stored inside a concatenation.
struct Location {
  const Join* whole;
  int64_t offset;
  int64_t row;
};
using Locations = std::map<int, Location>;

// The location of the join itself, if its pieces can be made adjacent or already are.
std::optional<Location> Locate(const Join& join, Locations& locations) {
  const auto& pieces = join.concatenation.pieces;
  const auto located = [&](int form) { return locations.contains(form); };
  if (std::ranges::none_of(join.pieces, located)) {
    for (size_t i = 0; i < pieces.size(); ++i) {
      locations[join.pieces[i]] = {&join, pieces[i].offset, pieces[i].row};
    }
  }
  if (!std::ranges::all_of(join.pieces, located)) return std::nullopt;
  const Location& first = locations.at(join.pieces[0]);
  for (size_t i = 0; i < pieces.size(); ++i) {
    const Location& location = locations.at(join.pieces[i]);
    if (location.whole != first.whole || location.offset != first.offset + pieces[i].offset ||
        location.row != pieces[i].row) {
      return std::nullopt;
    }
  }
  return Location{first.whole, first.offset, join.concatenation.row_stride};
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
  // The caller's inputs and outputs cannot be moved, and parts do not nest.
  std::set<int> fixed(problem.wanted.begin(), problem.wanted.end());
  const std::set<int> wanted = fixed;
  for (const Join& join : joins) fixed.insert(join.output);
  std::erase_if(joins, [&](const Join& join) {
    return std::ranges::any_of(
        join.pieces, [&](int form) { return fixed.contains(form) || problem.forms[form].given; });
  });
  std::ranges::stable_sort(joins, std::greater(), [](const Join& j) { return j.pieces.size(); });

  Locations locations;
  std::map<std::string, std::pair<int, int64_t>> strided_rows;
  for (const Join& join : joins) {
    const std::optional<Location> own = Locate(join, locations);
    if (!own || (own->whole != &join && wanted.contains(join.output))) continue;
    const Concatenation& whole = own->whole->concatenation;
    const std::string& whole_name = alternatives.names[own->whole->output];
    Option option = join.option;
    option.whole_bytes = whole.rows * whole.row_stride * ByteSize(join.type);
    CoverProblem::Option wiring{join.output, join.pieces};
    const auto place = [&](int form, const Location& location) {
      Part& part = option.parts[alternatives.names[form]] = {whole_name, location.offset};
      if (whole.rows == 1 || location.row == whole.row_stride) return;
      part.row = location.row;
      part.row_stride = whole.row_stride;
      wiring.strided.push_back(form);
      strided_rows[alternatives.names[form]] = {form, location.row};
    };
    for (const int form : join.pieces) place(form, locations.at(form));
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
