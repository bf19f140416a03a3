#include "client/cli/run/inputs.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "client/cli/run/npy.h"
#include "compiler/artifact/element_type.h"
#include "compiler/ir/text/text.h"
#include "proto/status.h"

namespace whet {
namespace {

template <typename Named>
std::string ListNames(std::span<const Named* const> all) {
  constexpr size_t kMostListed = 20;
  if (all.empty()) return "none";
  const auto quote = [](std::string* text, const Named* one) { *text += Cat("'", one->name, "'"); };
  return absl::StrJoin(all.first(std::min(all.size(), kMostListed)), ", ", quote) +
         (all.size() > kMostListed ? ", ..." : "");
}

// The one whose name comes before an '=' in `flag`. Names may hold that sign too, so the longest.
template <typename Named>
const Named* NamedBy(const std::string& flag, std::span<const Named* const> all) {
  const Named* best = nullptr;
  for (const Named* one : all) {
    if (flag.starts_with(Cat(one->name, "=")) &&
        (best == nullptr || std::string_view(one->name) > best->name)) {
      best = one;
    }
  }
  return best;
}

std::string ValueAfter(const std::string& flag, std::string_view name) {
  return flag.substr(name.size() + 1);
}

absl::StatusOr<Sizes> ChooseSizes(const Library& library, const std::vector<std::string>& dims,
                                  const Arrays& given) {
  const std::span symbols(library.descriptor().symbols, library.descriptor().symbol_count);
  Sizes sizes;
  for (const std::string& flag : dims) {
    const whet_dimension* symbol = NamedBy(flag, symbols);
    if (symbol == nullptr) {
      return BadInput("--dim ", flag, " names no dimension that is left to run time; those are ",
                      ListNames(symbols));
    }
    int64_t& size = sizes[symbol->name];
    if (!absl::SimpleAtoi(ValueAfter(flag, symbol->name), &size) || size < symbol->lowest ||
        size > symbol->highest) {
      return BadInput("--dim ", flag, " must be one size in the range ", symbol->lowest, "..",
                      symbol->highest, " that the model was compiled for");
    }
  }
  for (const whet_dimension* symbol : symbols) {
    for (const whet_tensor_info* input : library.inputs()) {
      const auto found = given.find(input->name);
      if (found == given.end() || found->second.shape().size() != input->rank) continue;
      for (int axis = 0; axis < input->rank; ++axis) {
        if (std::string_view(input->dimensions[axis]->name) != symbol->name) continue;
        // The library reports a size that is out of range.
        sizes.emplace(symbol->name,
                      std::clamp(found->second.shape()[axis], symbol->lowest, symbol->highest));
      }
    }
    sizes.emplace(symbol->name, symbol->typical);
  }
  return sizes;
}

absl::StatusOr<int64_t> SizeOf(const whet_dimension& dimension, const Sizes& sizes) {
  if (*dimension.name == '\0') return dimension.lowest;
  if (const auto symbol = sizes.find(dimension.name); symbol != sizes.end()) return symbol->second;
  WHET_ASSIGN_OR_RETURN(const Extent formula, ParseExtent(dimension.name));
  return std::max<int64_t>(formula.Evaluate(sizes), 0);
}

Array MadeUpArray(const whet_tensor_info& info, std::vector<int64_t> shape,
                  std::mt19937_64& random) {
  Array array(TypeOfCode(info.type), std::move(shape));
  const bool declared = std::isfinite(info.lowest_value) && std::isfinite(info.highest_value);
  if (IsFloat(array.type())) {
    std::uniform_real_distribution values(declared ? info.lowest_value : -1,
                                          declared ? info.highest_value : 1);
    for (int64_t i = 0; i < array.size(); ++i) array.SetReal(i, values(random));
  } else {
    std::uniform_int_distribution<int64_t> values(declared ? std::llround(info.lowest_value) : 0,
                                                  declared ? std::llround(info.highest_value) : 1);
    for (int64_t i = 0; i < array.size(); ++i) array.SetInteger(i, values(random));
  }
  return array;
}

}  // namespace

absl::StatusOr<Arrays> ReadNamedArrays(const std::vector<std::string>& flags,
                                       std::span<const whet_tensor_info* const> known) {
  Arrays arrays;
  for (const std::string& flag : flags) {
    const whet_tensor_info* info = NamedBy(flag, known);
    if (info == nullptr) {
      return BadInput("--input ", flag, " must be NAME=FILE.npy, where the model's names are ",
                      ListNames(known));
    }
    WHET_ASSIGN_OR_RETURN(Array array, ReadNpy(ValueAfter(flag, info->name)));
    if (!arrays.emplace(info->name, std::move(array)).second) {
      return BadInput("--input gives '", info->name, "' twice");
    }
  }
  return arrays;
}

absl::Status MakeUpMissing(const Library& library, std::span<const whet_tensor_info* const> tensors,
                           const std::vector<std::string>& dims, Arrays& arrays) {
  WHET_ASSIGN_OR_RETURN(const Sizes sizes, ChooseSizes(library, dims, arrays));
  std::mt19937_64 random;
  for (const whet_tensor_info* info : tensors) {
    if (arrays.contains(info->name)) continue;
    std::vector<int64_t> shape;
    for (const whet_dimension* dimension : std::span(info->dimensions, info->rank)) {
      WHET_ASSIGN_OR_RETURN(shape.emplace_back(), SizeOf(*dimension, sizes));
    }
    arrays.emplace(info->name, MadeUpArray(*info, std::move(shape), random));
  }
  return absl::OkStatus();
}

}  // namespace whet
