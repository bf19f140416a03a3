#include "client/driver/model_flags.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "compiler/ir/limits.h"
#include "compiler/ir/text/number_text.h"
#include "compiler/ir/text/text.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr std::string_view kDimForms =
    "expected NAME=N, NAME=LO..HI, NAME=LO.. or NAME=EXPR, such as total=past+seq; a range may go "
    "on with :STEP and then @A,B";

struct KeptFlag {
  std::string_view prefix;
  std::vector<std::string> ModelFlags::* values;
};
constexpr std::array<KeptFlag, 3> kKeptFlags = {{{"--dim=", &ModelFlags::dims},
                                                 {"--shape=", &ModelFlags::shapes},
                                                 {"--outputs=", &ModelFlags::outputs}}};

std::string Trimmed(const std::string& text) {
  return std::string(absl::StripAsciiWhitespace(text));
}

// A name from a model may have '=' in it, and a value never has.
std::optional<std::pair<std::string, std::string>> SplitAssignment(const std::string& flag) {
  const size_t equals = flag.rfind('=');
  if (equals == std::string::npos || equals == 0) return std::nullopt;
  return std::pair(flag.substr(0, equals), Trimmed(flag.substr(equals + 1)));
}

absl::StatusOr<int64_t> ParseSize(const std::string& text) {
  const std::string digits = Trimmed(text);
  if (!IsWholeNumber(digits)) return BadInput("'", digits, "' is not a whole number");
  if (digits.starts_with('-')) return BadInput("a size cannot be negative");
  const int64_t size = ParseWholeNumber(digits).value_or(INT64_MAX);
  if (size > kMaxTensorElements) return BadInput(digits, " is too large: the limit is 2^40");
  return size;
}

// LO..HI:STEP, with or without HI and the step.
absl::StatusOr<Dimension> ParseSteppedRange(const std::string& text) {
  const std::vector<std::string> parts = absl::StrSplit(text, absl::MaxSplits(':', 1));
  const std::vector<std::string> ends = absl::StrSplit(parts[0], "..");
  if (ends.size() != 2 || ends[0].empty()) return BadInput(kDimForms);
  Dimension dimension{.range = {0, Range::kOpen}};
  auto& [lowest, highest] = dimension.range;
  WHET_ASSIGN_OR_RETURN(lowest, ParseSize(ends[0]));
  if (parts.size() == 2) {
    WHET_ASSIGN_OR_RETURN(dimension.step, ParseSize(parts[1]));
    if (dimension.step == 0) return BadInput("the step cannot be 0");
  }
  if (Trimmed(ends[1]).empty()) {
    if (lowest + dimension.step <= kMaxOpenSize) return dimension;
    return BadInput("a range without an upper end stops at 2^31 - 1");
  }
  WHET_ASSIGN_OR_RETURN(highest, ParseSize(ends[1]));
  if (lowest > highest) return BadInput("the range is empty; write the lower end first");
  highest -= (highest - lowest) % dimension.step;
  return dimension;
}

absl::StatusOr<Dimension> ParseDimensionRange(const std::string& text) {
  const std::vector<std::string> parts = absl::StrSplit(text, absl::MaxSplits('@', 1));
  WHET_ASSIGN_OR_RETURN(Dimension dimension, ParseSteppedRange(parts[0]));
  if (parts.size() == 1) return dimension;
  const Range& range = dimension.range;
  std::set<int64_t> typical;
  for (const std::string& part : std::vector<std::string>(absl::StrSplit(parts[1], ','))) {
    WHET_ASSIGN_OR_RETURN(const int64_t size, ParseSize(part));
    if (size < range.lowest || size > (range.open() ? kMaxOpenSize : range.highest)) {
      return BadInput("the typical size ", size, " is outside the range");
    }
    if ((size - range.lowest) % dimension.step != 0) {
      return BadInput("the typical size ", size, " is not a whole number of steps from ",
                      range.lowest);
    }
    typical.insert(size);
  }
  dimension.typical = {typical.begin(), typical.end()};
  return dimension;
}

absl::Status AddDim(const std::string& flag, ModelOptions& options) {
  const auto assignment = SplitAssignment(flag);
  if (!assignment) return BadInput(kDimForms);
  const std::string name = Trimmed(assignment->first);
  const std::string& value = assignment->second;
  if (name.find(',') != std::string::npos && name.find('=') != std::string::npos) {
    return BadInput("give each dimension a --dim of its own");
  }
  if (options.bound.contains(name) || options.ranges.contains(name)) {
    return BadInput(name, " is bound twice");
  }
  if (IsWholeNumber(value)) {
    WHET_ASSIGN_OR_RETURN(options.bound[name], ParseSize(value));
  } else if (value.find("..") != std::string::npos) {
    WHET_ASSIGN_OR_RETURN(Dimension dimension, ParseDimensionRange(value));
    if (dimension.range.lowest == dimension.range.highest) {
      options.bound[name] = dimension.range.lowest;
    } else {
      options.ranges[name] = std::move(dimension);
    }
  } else {
    const absl::StatusOr<Extent> extent = ParseExtent(value);
    if (!extent.ok()) return BadInput(kDimForms);
    options.bound[name] = *extent;
  }
  return absl::OkStatus();
}

// Rewrites the expression for `name` in terms of ranges and free dimensions alone.
absl::Status ResolveDim(const std::string& name, ModelOptions& options,
                        std::set<std::string>& resolving) {
  if (!resolving.insert(name).second) return BadInput("--dim ", name, " depends on itself");
  Extent& extent = options.bound.at(name);
  std::set<std::string> used;
  extent.CollectSymbols(used);
  Substitution known;
  for (const std::string& other : used) {
    if (!options.bound.contains(other)) continue;
    WHET_RETURN_IF_ERROR(ResolveDim(other, options, resolving));
    known.symbols[other] = options.bound.at(other);
  }
  extent = Substitute(extent, known);
  resolving.erase(name);
  if (extent.AsConstant().value_or(0) < 0) {
    return BadInput("--dim ", name, " comes to ", extent.ToString(), ", which is negative");
  }
  return Annotate(MeasureIndex(extent).status(), Cat("--dim ", name));
}

bool SeparatesExtents(char c) { return c == 'x' || c == 'X' || c == ','; }

bool StartsLikeName(const std::string& text) {
  return !text.empty() && (absl::ascii_isalpha(text[0]) || text[0] == '_');
}

// A name may have an x in it, as in 1xmax_len, so the longest known name is tried first. Any other
// name goes up to the next comma if the shape has commas, and else to the next x without a _ beside
// it.
size_t FirstExtentLength(std::string_view text, bool has_commas, const ModelOptions& options) {
  for (size_t length = text.size(); length > 0; --length) {
    if (length < text.size() && !SeparatesExtents(text[length])) continue;
    const std::string name = Trimmed(std::string(text.substr(0, length)));
    if (options.bound.contains(name) || options.ranges.contains(name)) return length;
  }
  const bool is_name = StartsLikeName(Trimmed(std::string(text)));
  for (size_t i = 0; i < text.size(); ++i) {
    const bool in_name =
        is_name && text[i] != ',' &&
        (has_commas || i == 0 || text[i - 1] == '_' || text.substr(i + 1).starts_with('_'));
    if (SeparatesExtents(text[i]) && !in_name) return i;
  }
  return text.size();
}

absl::Status AddShape(const std::string& flag, ModelOptions& options) {
  absl::Status malformed = BadInput("expected INPUT=SHAPE, such as x=1x3x224x224");
  const auto assignment = SplitAssignment(flag);
  if (!assignment) return malformed;
  const auto& [input, text] = *assignment;
  if (options.shapes.contains(input)) return BadInput(input, " is given a shape twice");
  Shape& shape = options.shapes[input];
  for (size_t start = 0; start <= text.size() && !text.empty();) {
    const size_t length = FirstExtentLength(std::string_view(text).substr(start),
                                            text.find(',') != std::string::npos, options);
    const std::string part = Trimmed(text.substr(start, length));
    if (options.bound.contains(part) || options.ranges.contains(part) || StartsLikeName(part)) {
      shape.push_back(Index::Symbol(part));
    } else if (IsWholeNumber(part)) {
      WHET_ASSIGN_OR_RETURN(shape.emplace_back(), ParseSize(part));
    } else {
      return malformed;
    }
    start += length + 1;
  }
  if (shape.size() <= kMaxTensorRank) return absl::OkStatus();
  return BadInput("a tensor may have ", kMaxTensorRank, " dimensions");
}

// Splits at each comma that has no backslash before it.
std::vector<std::string> SplitAtCommas(const std::string& list) {
  std::vector<std::string> parts(1);
  for (const char c : list) {
    if (c != ',') {
      parts.back() += c;
    } else if (parts.back().ends_with('\\')) {
      parts.back().back() = c;
    } else {
      parts.emplace_back();
    }
  }
  return parts;
}

// Joins neighbouring parts of `list` so that the fewest are left that name no tensor. Of readings
// that are equal in that, it takes the one whose first names are shortest.
std::vector<std::string> SplitNames(const std::string& list, const std::set<std::string>& tensors) {
  struct Reading {  // Of the parts from some position on.
    size_t unknown = 0;
    std::string first_name;
    size_t rest = 0;  // The position after that name.
  };
  int64_t most_commas = 0;
  for (const std::string& name : tensors) {
    most_commas = std::max(most_commas, std::ranges::count(name, ','));
  }
  const std::vector<std::string> parts = SplitAtCommas(list);
  std::vector<Reading> best(parts.size() + 1);
  for (size_t first = parts.size(); first-- > 0;) {
    best[first] = {best[first + 1].unknown + 1, Trimmed(parts[first]), first + 1};
    std::string joined;
    for (size_t last = first; last < parts.size() && last - first <= most_commas; ++last) {
      joined += (last == first ? "" : ",") + parts[last];
      const std::string name = tensors.contains(Trimmed(joined)) ? Trimmed(joined) : joined;
      if (tensors.contains(name) && best[last + 1].unknown < best[first].unknown) {
        best[first] = {best[last + 1].unknown, name, last + 1};
      }
    }
  }
  std::vector<std::string> names;
  for (size_t i = 0; i < parts.size(); i = best[i].rest) names.push_back(best[i].first_name);
  return names;
}

}  // namespace

absl::StatusOr<ModelOptions> ParseModelFlags(const ModelFlags& flags) {
  ModelOptions options{.shared = flags.shared};
  for (const std::string& flag : flags.dims) {
    WHET_RETURN_IF_ERROR(Annotate(AddDim(flag, options), Cat("--dim ", flag)));
  }
  for (const auto& [name, extent] : options.bound) {
    std::set<std::string> resolving;
    WHET_RETURN_IF_ERROR(ResolveDim(name, options, resolving));
  }
  for (const std::string& flag : flags.shapes) {
    WHET_RETURN_IF_ERROR(Annotate(AddShape(flag, options), Cat("--shape ", flag)));
  }
  return options;
}

absl::StatusOr<std::vector<std::string>> ParseOutputs(const std::vector<std::string>& flags,
                                                      const std::set<std::string>& tensors) {
  std::vector<std::string> outputs;
  std::set<std::string> seen;
  for (const std::string& flag : flags) {
    for (std::string& name : SplitNames(flag, tensors)) {
      if (name.empty()) return BadInput("--outputs ", flag, ": a name is empty");
      if (!seen.insert(name).second) return BadInput("--outputs names ", name, " twice");
      outputs.push_back(std::move(name));
    }
  }
  return outputs;
}

std::vector<std::string> KeptFlags(const ModelFlags& flags) {
  std::vector<std::string> kept;
  for (const auto& [prefix, values] : kKeptFlags) {
    for (const std::string& value : flags.*values) kept.push_back(Cat(prefix, value));
  }
  return kept;
}

ModelFlags WithKeptFlags(ModelFlags given, std::span<const char* const> kept) {
  for (const auto& [prefix, values] : kKeptFlags) {
    if (!(given.*values).empty()) continue;
    for (const std::string_view flag : kept) {
      if (flag.starts_with(prefix)) (given.*values).emplace_back(flag.substr(prefix.size()));
    }
  }
  return given;
}

std::vector<std::string> NamesIn(const std::string& list) {
  std::vector<std::string> names;
  for (const absl::string_view name : absl::StrSplit(list, ',', absl::SkipWhitespace())) {
    names.emplace_back(absl::StripAsciiWhitespace(name));
  }
  return names;
}

}  // namespace whet
