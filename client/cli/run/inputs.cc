#include "client/cli/run/inputs.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <random>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "client/cli/run/input_sizes.h"
#include "client/cli/run/npy.h"
#include "client/driver/own_sizes.h"
#include "compiler/artifact/element_type.h"
#include "compiler/ir/limits.h"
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

// Of an older library, every size in the range is allowed.
int64_t StepOf(const whet_dimension& symbol) {
  return symbol.struct_size > offsetof(whet_dimension, step) ? symbol.step : 1;
}

// A scalar or a short vector may hold counts, rates or scales, which 0 or less would spoil.
bool MayHoldSettings(const whet_tensor_info& info, int64_t elements) {
  constexpr int64_t kMostSettings = 4;
  return info.rank <= 1 && elements <= kMostSettings;
}

absl::Status CheckFitsInMemory(const whet_tensor_info& info, const std::vector<int64_t>& shape) {
  double bytes = ByteSize(TypeOfCode(info.type));
  for (const int64_t extent : shape) bytes *= static_cast<double>(extent);
  const auto memory = static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  if (bytes <= memory / 2) return absl::OkStatus();
  return BadInput("'", info.name, "' would be [", absl::StrJoin(shape, ", "),
                  "], which takes over half of this machine's memory; give a smaller --dim");
}

Array MadeUpArray(const whet_tensor_info& info, std::vector<int64_t> shape,
                  std::mt19937_64& random) {
  Array array(TypeOfCode(info.type), std::move(shape));
  const bool declared = std::isfinite(info.lowest_value) && std::isfinite(info.highest_value);
  const bool ones = MayHoldSettings(info, array.size());
  if (IsFloat(array.type())) {
    std::uniform_real_distribution values(declared ? info.lowest_value
                                          : ones   ? 1
                                                   : -1,
                                          declared ? info.highest_value : 1);
    for (int64_t i = 0; i < array.size(); ++i) array.SetReal(i, values(random));
  } else {
    std::uniform_int_distribution<int64_t> values(declared ? std::llround(info.lowest_value)
                                                  : ones   ? 1
                                                           : 0,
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

absl::StatusOr<Sizes> ParseSizeFlags(const Library& library, const std::vector<std::string>& dims) {
  const std::span symbols(library.descriptor().symbols, library.descriptor().symbol_count);
  Sizes sizes;
  for (const std::string& flag : dims) {
    const whet_dimension* symbol = NamedBy(flag, symbols);
    if (symbol == nullptr) {
      return BadInput("--dim ", flag, " names no dimension that is left to run time; those are ",
                      ListNames(symbols));
    }
    const int64_t step = StepOf(*symbol);
    int64_t& size = sizes[symbol->name];
    if (!absl::SimpleAtoi(ValueAfter(flag, symbol->name), &size) || size < symbol->lowest ||
        size > symbol->highest || (size - symbol->lowest) % step != 0) {
      return BadInput("--dim ", flag, " must be one size in the range ",
                      RangeFlagText({symbol->lowest, symbol->highest}),
                      " that the model was compiled for",
                      step > 1 ? Cat(", in steps of ", step) : "");
    }
    if (size > kMaxTensorElements)
      return BadInput("--dim ", flag, " is too large: the limit is 2^40");
  }
  return sizes;
}

absl::Status MakeUpMissing(std::span<const whet_tensor_info* const> tensors, const Sizes& sizes,
                           Arrays& arrays) {
  std::mt19937_64 random;
  for (const whet_tensor_info* info : tensors) {
    if (arrays.contains(info->name)) continue;
    WHET_ASSIGN_OR_RETURN(std::vector<int64_t> shape, ShapeAt(*info, sizes));
    WHET_RETURN_IF_ERROR(CheckFitsInMemory(*info, shape));
    arrays.emplace(info->name, MadeUpArray(*info, std::move(shape), random));
  }
  return absl::OkStatus();
}

}  // namespace whet
