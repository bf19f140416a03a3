#include "client/driver/seen_sizes.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/str_join.h"
#include "client/driver/own_sizes.h"
#include "compiler/artifact/graph_hash.h"
#include "compiler/graph/planning/alternatives.h"
#include "compiler/ir/definitions.h"
#include "compiler/ir/limits.h"
#include "proto/status.h"

namespace whet {
namespace {

using nlohmann::json;

constexpr size_t kMostEntries = 100'000;

// The sizes of the model's own dimensions.
absl::StatusOr<Sizes> SizesOfShapes(const json& shapes, const std::vector<Operand>& inputs,
                                    const Dimensions& own) {
  if (!shapes.is_array() || shapes.size() != inputs.size()) {
    return BadInput("expected the shapes of ", inputs.size(), " inputs");
  }
  Sizes sizes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& declared = inputs[i].tensor.shape;
    const json& shape = shapes[i];
    if (!shape.is_array() || shape.size() != declared.size()) {
      return BadInput("the input ", inputs[i].tensor.name, " has rank ", declared.size());
    }
    for (size_t axis = 0; axis < declared.size(); ++axis) {
      const json& size = shape[axis];
      if (!size.is_number_unsigned()) return BadInput(size.dump(), " is not a size");
      const Atom* atom = declared[axis].AsAtom();
      if (atom == nullptr || atom->kind != Atom::Kind::kSymbol) continue;
      if (own.contains(atom->name)) sizes.try_emplace(atom->name, size.get<int64_t>());
    }
  }
  for (const auto& [name, dimension] : own) {
    const Range& range = dimension.range;
    const auto size = sizes.find(name);
    if (size == sizes.end() || size->second < range.lowest ||
        size->second > (range.open() ? kMaxOpenSize : range.highest)) {
      return BadInput(name, " must be ", RangeInWords(range));
    }
  }
  return sizes;
}

// The formula of each symbol of the graph that follows from the inputs' shapes.
std::map<std::string, Extent> FormulasOfSymbols(const Model& model) {
  const std::set<std::string> computed = model.ComputedSymbols();
  std::map<std::string, Extent> formulas;
  for (const std::string& symbol : Symbols(model.program)) {
    if (computed.contains(symbol)) continue;
    formulas[symbol] = WithoutDefinitions(Index::Symbol(symbol), model.dimensions);
  }
  return formulas;
}

}  // namespace

std::string ModelKey(const Model& model, const ModelFlags& flags) {
  if (OwnDimensions(model).empty()) return "";
  std::string text = IdentifyGraph(model.program, model.flow).hash;
  for (const auto& [name, dimension] : model.dimensions) text += Cat(name, "\n");
  const ModelOptions options = ParseModelFlags(flags).value_or(ModelOptions());
  for (const auto& [name, dimension] : options.ranges) {
    if (dimension.typical.empty() || !model.dimensions.contains(name)) continue;
    text += Cat(name, "@", absl::StrJoin(dimension.typical, ","), "\n");
  }
  return HexDigest(text);
}

absl::StatusOr<v1::Mix> ReadSeenSizes(std::istream& text, const Model& model) {
  const json list = json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!list.is_array() || list.size() > kMostEntries) {
    return BadInput("expected a JSON list of up to ", kMostEntries, " entries");
  }
  struct Use {
    double runs = 0;
    double seconds = 0;
  };
  const std::vector<Operand> inputs = model.Inputs();
  const Dimensions own = OwnDimensions(model);
  std::map<Sizes, Use> uses;
  for (const json& entry : list) {
    const auto number = [&](const char* name) {
      const double value =
          entry.contains(name) && entry[name].is_number() ? entry[name].get<double>() : 0;
      return value < 1e15 ? value : 0;
    };
    if (!entry.contains("shapes") || number("run_seconds") <= 0 || number("seconds") <= 0) {
      return BadInput("each entry needs shapes, seconds and run_seconds");
    }
    WHET_ASSIGN_OR_RETURN(Sizes sizes, SizesOfShapes(entry["shapes"], inputs, own));
    // Nothing can be timed on an empty tensor, such as a decoder's first past.
    for (auto& [name, size] : sizes) {
      if (size == 0) size = std::min(own.at(name).step, own.at(name).range.highest);
    }
    uses[sizes].runs += number("seconds") / number("run_seconds");
    uses[sizes].seconds += number("seconds");
  }

  v1::Mix mix;
  if (own.empty()) return mix;
  const std::map<std::string, Extent> formulas = FormulasOfSymbols(model);
  for (const auto& [sizes, use] : uses) {
    v1::Mix::Point& point = *mix.add_points();
    point.mutable_dimensions()->insert(sizes.begin(), sizes.end());
    for (const auto& [symbol, formula] : formulas) {
      const Range& range = model.dimensions.at(symbol).range;
      (*point.mutable_symbols())[symbol] =
          std::clamp(std::max<int64_t>(formula.Evaluate(sizes), 1), range.lowest, range.highest);
    }
    point.set_share(use.seconds);
    point.set_run_us(std::clamp(use.seconds / use.runs * 1e6, 1e-3, 1e12));
  }
  return mix;
}

}  // namespace whet
