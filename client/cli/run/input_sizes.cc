#include "client/cli/run/input_sizes.h"

#include <algorithm>
#include <functional>
#include <set>
#include <span>
#include <utility>

#include "compiler/artifact/element_type.h"
#include "compiler/ir/text/text.h"
#include "proto/status.h"

namespace whet {
namespace {

absl::StatusOr<int64_t> SizeOf(const whet_dimension& dimension, const Sizes& sizes) {
  if (*dimension.name == '\0') return dimension.lowest;
  if (const auto symbol = sizes.find(dimension.name); symbol != sizes.end()) return symbol->second;
  WHET_ASSIGN_OR_RETURN(const Extent formula, ParseExtent(dimension.name));
  std::set<std::string> used;
  formula.CollectSymbols(used);
  if (std::ranges::all_of(used, [&](const std::string& name) { return sizes.contains(name); })) {
    return std::max<int64_t>(formula.Evaluate(sizes), 0);
  }
  return BadInput("cannot work out the size ", dimension.name, "; give every --input");
}

void AddSizesOfGiven(const Library& library, const Arrays& given, Sizes& sizes) {
  const std::span symbols(library.descriptor().symbols, library.descriptor().symbol_count);
  for (const whet_tensor_info* input : library.inputs()) {
    const auto found = given.find(input->name);
    if (found == given.end() || found->second.shape().size() != input->rank) continue;
    for (int axis = 0; axis < input->rank; ++axis) {
      const std::string_view name = input->dimensions[axis]->name;
      if (std::ranges::any_of(symbols, [&](const auto* symbol) { return name == symbol->name; })) {
        sizes.emplace(name, found->second.shape()[axis]);
      }
    }
  }
}

// A library does not list its conditions, so sizes that meet them are found by asking it.
class SizeSearch {
 public:
  SizeSearch(const Library& library, Session& session, const Arrays& given)
      : library_(library), session_(session), given_(given) {}

  absl::StatusOr<Sizes> From(Sizes sizes) {
    std::vector<const whet_dimension*> open;
    Sizes following = sizes;
    const std::span symbols(library_.descriptor().symbols, library_.descriptor().symbol_count);
    for (const whet_dimension* symbol : symbols) {
      if (sizes.contains(symbol->name)) continue;
      open.push_back(symbol);
      // Two sizes that must be equal have the same typical one.
      const auto twin = std::ranges::find_if(symbols, [&](const auto* other) {
        return other->typical == symbol->typical && sizes.contains(other->name);
      });
      following[symbol->name] = twin == symbols.end() ? symbol->typical : sizes.at((*twin)->name);
    }
    for (const whet_dimension* symbol : open) sizes[symbol->name] = symbol->typical;

    absl::Status refusal = Check(sizes);
    if (refusal.ok()) return sizes;
    if (Check(following).ok()) return following;
    // A size that is the sum of others is the one to give way.
    std::ranges::stable_sort(open, std::greater(), &whet_dimension::typical);
    for (Sizes* start : {&sizes, &following}) {
      for (const whet_dimension* symbol : open) {
        if (Move(*symbol, *start)) return *start;
      }
    }
    return refusal;
  }

 private:
  absl::Status Check(const Sizes& sizes) {
    std::vector<whet_tensor> tensors;
    for (const whet_tensor_info* info : library_.inputs()) {
      const auto found = given_.find(info->name);
      WHET_ASSIGN_OR_RETURN(const std::vector<int64_t> shape,
                            found != given_.end() ? found->second.shape() : ShapeAt(*info, sizes));
      whet_tensor& tensor = tensors.emplace_back(
          whet_tensor{.struct_size = sizeof tensor,
                      .type = found != given_.end() ? TypeCode(found->second.type()) : info->type,
                      .rank = static_cast<int32_t>(shape.size())});
      std::ranges::copy(shape, tensor.shape);
    }
    return session_.CheckShapes(tensors);
  }

  // Looks for a size of one symbol that mends `sizes`: among the others and their sums and
  // differences, and then near its own. Leaves `sizes` as they were if there is none.
  bool Move(const whet_dimension& symbol, Sizes& sizes) {
    constexpr int64_t kFarthest = 4096;
    std::set<int64_t> others = {0};
    for (const auto& [name, size] : sizes) others.insert(size);
    Sizes trial = sizes;
    const auto works = [&](int64_t size) {
      trial[symbol.name] = size;
      // An empty input meets many conditions, and is not worth timing.
      return size > 0 && size >= symbol.lowest && size <= symbol.highest && Check(trial).ok();
    };
    bool found = std::ranges::any_of(others, [&](int64_t a) {
      return std::ranges::any_of(others, [&](int64_t b) { return works(a + b) || works(a - b); });
    });
    const int64_t start = sizes.at(symbol.name);
    for (int64_t distance = 1; !found && distance <= kFarthest; ++distance) {
      found = works(start + distance) || works(start - distance);
    }
    if (found) sizes = std::move(trial);
    return found;
  }

  const Library& library_;
  Session& session_;
  const Arrays& given_;
};

}  // namespace

absl::StatusOr<Sizes> SizesForInputs(const Library& library, Session& session, Sizes chosen,
                                     const Arrays& given) {
  AddSizesOfGiven(library, given, chosen);
  return SizeSearch(library, session, given).From(std::move(chosen));
}

absl::StatusOr<std::vector<int64_t>> ShapeAt(const whet_tensor_info& info, const Sizes& sizes) {
  std::vector<int64_t> shape;
  for (const whet_dimension* dimension : std::span(info.dimensions, info.rank)) {
    WHET_ASSIGN_OR_RETURN(shape.emplace_back(), SizeOf(*dimension, sizes));
  }
  return shape;
}

}  // namespace whet
