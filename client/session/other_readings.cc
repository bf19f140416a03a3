#include "client/session/other_readings.h"

#include <algorithm>
#include <map>
#include <set>

namespace whet::session {
namespace {

bool IsConstraint(const std::string& dim) {
  const std::string value = dim.substr(dim.rfind('=') + 1);
  return value != "0.." && !value.starts_with("0..@");
}

constexpr char kOperators[] = "+-*/%()";

// The importer gives each axis with such a name one of its own.
bool IsPlaceholder(const std::string& name) {
  return name.empty() || name == "?" || name == "None" || name == "-1";
}

std::string UnusedName(std::string name, std::set<std::string>& taken) {
  std::erase(name, ' ');
  std::ranges::replace_if(name, [](char c) { return std::ranges::count(kOperators, c) > 0; }, '_');
  for (int number = 2;; ++number) {
    const std::string numbered = name + "_" + std::to_string(number);
    if (taken.insert(numbered).second) return numbered;
  }
}

}  // namespace

std::optional<RunShapes> RunShapes::Of(const Json& declared_inputs,
                                       std::span<const whet_tensor> inputs) {
  if (inputs.size() != declared_inputs.size()) return std::nullopt;
  RunShapes shapes;
  for (size_t input = 0; input < inputs.size(); ++input) {
    const Json& declared = declared_inputs[input].at("shape");
    if (declared.empty()) {
      for (int position = 0; position < std::min(inputs[input].rank, WHET_MAX_RANK); ++position) {
        shapes.axes_of_scalars_.push_back({input, position, "", inputs[input].shape[position]});
      }
      continue;
    }
    if (inputs[input].rank != declared.size()) return std::nullopt;
    for (int position = 0; position < inputs[input].rank; ++position) {
      const Json& axis = declared[position];
      const int64_t size = inputs[input].shape[position];
      if (size < 0 || (axis.is_number() && axis != size)) return std::nullopt;
      if (axis.is_number()) continue;
      shapes.axes_.push_back(
          {input, position, axis.is_string() ? axis.get<std::string>() : "", size});
    }
  }
  return shapes;
}

RunShapes RunShapes::AllDifferent(const Json& declared_inputs) {
  RunShapes shapes;
  for (size_t input = 0; input < declared_inputs.size(); ++input) {
    const Json& declared = declared_inputs[input].at("shape");
    for (int position = 0; position < declared.size(); ++position) {
      if (!declared[position].is_string()) continue;
      shapes.axes_.push_back(
          {input, position, declared[position].get<std::string>(), std::ssize(shapes.axes_)});
    }
  }
  return shapes;
}

std::vector<RunShapes::Axis> RunShapes::NamedBy(const Reading& reading) const {
  std::vector<Axis> axes = axes_;
  for (Axis& axis : axes) {
    for (const Json& change : reading.axes) {
      if (change[0] == axis.input && change[1] == axis.position) change[2].get_to(axis.name);
    }
  }
  return axes;
}

std::optional<Reading> RunShapes::Untied(const Reading& reading, bool formulas_fail) const {
  std::set<std::string> constrained;
  std::set<std::string> taken;
  for (const std::string& dim : reading.dims) {
    taken.insert(DimensionOf(dim));
    if (IsConstraint(dim)) constrained.insert(DimensionOf(dim));
  }
  const std::set<std::string> in_dims = taken;
  const std::vector<Axis> axes = NamedBy(reading);
  for (const Axis& axis : axes) taken.insert(axis.name);

  // Axes that are equal in this run stay tied, and the first of each name keeps it.
  Reading untied = reading;
  std::map<std::string, std::map<int64_t, std::string>> names_by_size;
  for (const Axis& axis : axes) {
    if (IsPlaceholder(axis.name) || constrained.contains(axis.name)) continue;
    const bool is_false_formula = formulas_fail && !in_dims.contains(axis.name) &&
                                  axis.name.find_first_of(kOperators) != std::string::npos;
    std::map<int64_t, std::string>& names = names_by_size[axis.name];
    const bool keeps = names.empty() && !is_false_formula;
    const auto [entry, is_new] = names.try_emplace(axis.size, axis.name);
    if (is_new && !keeps) entry->second = UnusedName(axis.name, taken);
    if (entry->second != axis.name)
      untied.axes.push_back({axis.input, axis.position, entry->second});
  }
  if (untied.axes == reading.axes) return std::nullopt;
  return untied;
}

Reading RunShapes::WithScalarsShaped(Reading reading) const {
  for (const Axis& axis : axes_of_scalars_) {
    reading.axes.push_back({axis.input, axis.position, axis.size});
  }
  return reading;
}

Reading RunShapes::WithOnesFixed(const Reading& reading) const {
  Reading fixed;
  fixed.axes = reading.axes;
  for (const Axis& axis : axes_) {
    if (axis.size == 1) fixed.axes.push_back({axis.input, axis.position, 1});
  }
  return fixed;
}

Reading RunShapes::Fixed() const {
  Reading fixed;
  for (const Axis& axis : axes_) fixed.axes.push_back({axis.input, axis.position, axis.size});
  return WithScalarsShaped(fixed);
}

bool Constrains(const std::vector<std::string>& dims) {
  return std::ranges::any_of(dims, IsConstraint);
}

}  // namespace whet::session
