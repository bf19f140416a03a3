#include "compiler/onnx/inputs.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "compiler/ir/text/text.h"
#include "compiler/onnx/sizes/extents.h"
#include "proto/status.h"

namespace whet::importer {
namespace {

// The size of each named dimension, in terms of those that stay symbols.
using Bindings = std::map<std::string, Extent>;

constexpr std::array kLikelyRanks = {2, 4, 3, 1, 5, 0};
constexpr size_t kMostRankGuesses = 216;

const std::vector<FileDimension>& DeclaredDimensions(const FileInput& input) {
  static const std::vector<FileDimension> kNone;
  return input.shape ? *input.shape : kNone;
}

// Exporters write these for a size that they know nothing of, so two of them need not be equal.
bool IsPlaceholder(const std::string& name) {
  return name == "None" || name == "-1" || std::ranges::none_of(name, [](char c) {
           return absl::ascii_isalnum(c) || !absl::ascii_isascii(c);
         });
}

std::string NameForAxis(std::string input, size_t axis, std::set<std::string>& taken) {
  std::ranges::replace_if(input, [](char c) { return !absl::ascii_isalnum(c); }, '_');
  if (input.empty() || absl::ascii_isdigit(input[0])) input.insert(0, "_");
  std::string name = Cat(input, "_dim", axis);
  while (!taken.insert(name).second) name += "_";
  return name;
}

// Optimum names a decoder's mask for a step of one token, even if the model takes a prompt.
std::string FormulaMeantBy(const std::string& name, const std::set<std::string>& known) {
  const bool takes_prompt = name == "past_sequence_length + 1" && known.contains("sequence_length");
  return takes_prompt ? "past_sequence_length + sequence_length" : name;
}

// Exporters name some dimensions by a formula, such as "past + seq". It counts as one only if all
// its parts are `known`.
Extent DeclaredExtent(const FileDimension& dimension, const Bindings& bindings,
                      const std::set<std::string>& known) {
  if (dimension.size) return *dimension.size;
  if (const auto found = bindings.find(dimension.name); found != bindings.end()) {
    return found->second;
  }
  const absl::StatusOr<Extent> formula = ParseExtent(FormulaMeantBy(dimension.name, known));
  if (formula.ok() && std::ranges::includes(known, SymbolsIn(*formula))) {
    return Substitute(*formula, {.symbols = bindings});
  }
  return Index::Symbol(dimension.name);
}

std::string ListNames(const std::set<std::string>& names) {
  const auto append = [](std::string* text, const std::string& name) { *text += Quoted(name); };
  return names.empty() ? "none" : absl::StrJoin(names, ", ", append);
}

absl::Status CheckOptionNames(const std::vector<FileInput>& all, const ModelOptions& options) {
  std::set<std::string> inputs;
  std::set<std::string> declared;
  std::set<std::string> mentioned;
  for (const FileInput& input : all) {
    inputs.insert(input.name);
    for (const FileDimension& dimension : DeclaredDimensions(input)) {
      if (dimension.size) continue;
      declared.insert(dimension.name);
      ParseExtent(dimension.name).value_or(0).CollectSymbols(mentioned);
    }
  }
  for (const auto& [name, shape] : options.shapes) {
    if (!inputs.contains(name) && !options.shared) {
      return BadInput("--shape: the model has no input ", Quoted(name), "; it has ",
                      ListNames(inputs));
    }
    for (const Extent& extent : shape) extent.CollectSymbols(mentioned);
  }
  for (const auto& [name, extent] : options.bound) extent.CollectSymbols(mentioned);
  const auto check = [&](const std::string& name) {
    if (options.shared || declared.contains(name) || mentioned.contains(name)) {
      return absl::OkStatus();
    }
    return BadInput("--dim: the model has no dimension ", Quoted(name), "; it has ",
                    ListNames(declared));
  };
  for (const auto& [name, extent] : options.bound) WHET_RETURN_IF_ERROR(check(name));
  for (const auto& [name, dimension] : options.ranges) WHET_RETURN_IF_ERROR(check(name));
  return absl::OkStatus();
}

Bindings BindDimensions(const ModelOptions& options) {
  Bindings ranges;
  for (const auto& [name, dimension] : options.ranges) {
    const Range& range = dimension.range;
    ranges[name] = range.lowest == range.highest ? range.lowest : Index::Symbol(name);
  }
  Bindings bindings = ranges;
  for (const auto& [name, extent] : options.bound) {
    bindings[name] = Substitute(extent, {.symbols = ranges});
  }
  return bindings;
}

// The shape that --shape gives `input`. Adds to `implied` what that says about named dimensions,
// which other inputs may share.
absl::StatusOr<Shape> GivenShape(const FileInput& input, Shape shape, const Bindings& bindings,
                                 Bindings& implied) {
  const std::string flag = Cat("--shape ", Escaped(input.name));
  if (input.shape && input.shape->size() != shape.size()) {
    return BadInput(flag, " has rank ", shape.size(), ", but the input has rank ",
                    input.shape->size());
  }
  for (size_t i = 0; i < shape.size(); ++i) {
    shape[i] = Substitute(shape[i], {.symbols = bindings});
    if (!input.shape || (*input.shape)[i].size) continue;
    const std::string& name = (*input.shape)[i].name;
    const auto bound = bindings.find(name);
    if (bound != bindings.end() && bound->second != shape[i]) {
      return BadInput(flag, " and --dim disagree about ", Quoted(name));
    }
    implied.emplace(name, shape[i]);
  }
  return shape;
}

// The names that have a size, or that a run can read one for off an input.
std::set<std::string> KnownNames(const std::vector<FileInput>& inputs, const Bindings& bindings) {
  std::set<std::string> known;
  for (const auto& [name, extent] : bindings) {
    known.insert(name);
    extent.CollectSymbols(known);
  }
  for (const FileInput& input : inputs) {
    for (const FileDimension& dimension : DeclaredDimensions(input)) known.insert(dimension.name);
  }
  return known;
}

// A compiled model learns each symbol's value from the shape of an input.
absl::StatusOr<Dimensions> UsedDimensions(const std::vector<Tensor>& inputs,
                                          const Dimensions& ranges) {
  std::set<std::string> symbols;
  Dimensions dimensions;
  for (const Tensor& input : inputs) {
    for (const Extent& extent : input.shape) {
      extent.CollectSymbols(symbols);
      const Atom* atom = extent.AsAtom();
      if (atom == nullptr || atom->kind != Atom::Kind::kSymbol) continue;
      const auto given = ranges.find(atom->name);
      dimensions[atom->name] =
          given != ranges.end() ? given->second : Dimension{.range = {0, Range::kOpen}};
    }
  }
  for (const std::string& symbol : symbols) {
    if (dimensions.contains(symbol)) continue;
    return BadInput("--dim: ", Quoted(symbol),
                    " needs one size, since it is not a whole dimension ", "of any input");
  }
  return dimensions;
}

// `text` as one word for a shell.
std::string ShellWord(const std::string& text) {
  if (std::ranges::all_of(
          text, [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("_-./:=", c); })) {
    return text;
  }
  return Cat("'", absl::StrReplaceAll(text, {{"'", "'\\''"}}), "'");
}

// Positions in kLikelyRanks for each of `count` inputs. Equal ranks come first.
std::vector<size_t> RankGuess(size_t guess, size_t count) {
  std::vector<size_t> positions(count, guess % kLikelyRanks.size());
  for (size_t i = 1; i < count; ++i) {
    guess /= kLikelyRanks.size();
    positions[i] = (positions[i] + guess) % kLikelyRanks.size();
  }
  return positions;
}

// Gives each of `inputs` a shape in `options`, and returns the flags that say the same. Each axis
// has a name of its own, since one name would tie them together.
std::string GuessShapes(const std::vector<std::string>& inputs, size_t guess,
                        ModelOptions& options) {
  const std::vector<size_t> positions = RankGuess(guess, inputs.size());
  std::string flags;
  int axes = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    std::vector<std::string> names;
    Shape& shape = options.shapes[inputs[i]];
    while (std::ssize(shape) < kLikelyRanks[positions[i]]) {
      shape.push_back(Index::Symbol(names.emplace_back(Cat("N", ++axes))));
    }
    flags += Cat(" --shape ", ShellWord(Cat(inputs[i], "=", absl::StrJoin(names, "x"))));
  }
  return flags;
}

}  // namespace

std::vector<FileInput> NamedInputs(const File& file, const ModelOptions& options) {
  std::vector<FileInput> inputs = file.inputs;
  std::set<std::string> taken = KnownNames(inputs, {});
  for (FileInput& input : inputs) {
    for (size_t axis = 0; input.shape && axis < input.shape->size(); ++axis) {
      FileDimension& dimension = (*input.shape)[axis];
      const bool bound =
          options.bound.contains(dimension.name) || options.ranges.contains(dimension.name);
      if (dimension.size || bound || !IsPlaceholder(dimension.name)) continue;
      dimension.name = NameForAxis(input.name, axis, taken);
    }
  }
  return inputs;
}

absl::Status CheckRanksAreKnown(
    const std::vector<FileInput>& needed, const ModelOptions& options,
    const std::function<absl::Status(const ModelOptions&)>& try_import) {
  std::vector<std::string> missing;
  size_t guesses = 1;
  for (const FileInput& input : needed) {
    if (input.shape || options.shapes.contains(input.name) || !input.type.ok()) continue;
    missing.push_back(input.name);
    guesses = std::min(guesses * kLikelyRanks.size(), kMostRankGuesses);
  }
  if (missing.empty()) return absl::OkStatus();
  const std::string problem = Cat("the file does not give the shape of input ",
                                  ListNames({missing.begin(), missing.end()}));
  absl::Status first_failure;
  for (size_t guess = 0; guess < guesses; ++guess) {
    ModelOptions guessed = options;
    const std::string flags = GuessShapes(missing, guess, guessed);
    const absl::Status status = try_import(guessed);
    if (status.ok()) {
      return BadInput(problem, ". A shape has a size or a name for each axis; for example, add",
                      flags);
    }
    first_failure.Update(status);
  }
  return BadInput(problem, ", and no rank that Whet tried fits the model. With a rank of ",
                  kLikelyRanks[0], ": ", first_failure.message());
}

absl::StatusOr<BoundInputs> BindInputs(const File& file, const std::vector<FileInput>& needed,
                                       const ModelOptions& options) {
  std::vector<FileInput> inputs = NamedInputs(file, options);
  WHET_RETURN_IF_ERROR(CheckOptionNames(inputs, options));
  Bindings bindings = BindDimensions(options);
  std::map<std::string, Shape> shapes;
  Bindings implied;
  for (const FileInput& input : inputs) {
    const auto given = options.shapes.find(input.name);
    if (given == options.shapes.end()) continue;
    WHET_ASSIGN_OR_RETURN(shapes[input.name], GivenShape(input, given->second, bindings, implied));
  }
  bindings.merge(implied);
  // A formula in a flag may use a name that another flag's shape has fixed.
  Substitution fixed{.symbols = bindings};
  std::erase_if(fixed.symbols, [](const auto& entry) { return !entry.second.is_constant(); });

  std::erase_if(inputs, [&](const FileInput& input) {
    return std::ranges::count(needed, input.name, &FileInput::name) == 0;
  });
  const std::set<std::string> known = KnownNames(inputs, bindings);
  BoundInputs bound;
  for (const FileInput& input : inputs) {
    if (!input.type.ok()) return Annotate(input.type.status(), Cat("input ", Quoted(input.name)));
    const auto [entry, is_declared] = shapes.try_emplace(input.name);
    Shape& shape = entry->second;
    for (const FileDimension& dimension : DeclaredDimensions(input)) {
      if (is_declared) shape.push_back(DeclaredExtent(dimension, bindings, known));
    }
    for (Extent& extent : shape) extent = Substitute(extent, fixed);
    bound.tensors.push_back({input.name, *input.type, shape});
  }
  WHET_ASSIGN_OR_RETURN(bound.dimensions, UsedDimensions(bound.tensors, options.ranges));
  return bound;
}

}  // namespace whet::importer
