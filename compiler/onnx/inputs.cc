#include "compiler/onnx/inputs.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "compiler/ir/text/text.h"
#include "proto/status.h"

namespace whet::importer {
namespace {

// The size of each named dimension, in terms of those that have ranges.
using Bindings = std::map<std::string, Extent>;

std::optional<Extent> Resolve(const Extent& extent, const Bindings& bindings) {
  std::set<std::string> symbols;
  extent.CollectSymbols(symbols);
  const auto bound = [&](const std::string& name) { return bindings.contains(name); };
  if (!std::ranges::all_of(symbols, bound)) return std::nullopt;
  return Substitute(extent, {.symbols = bindings});
}

// Exporters name some dimensions by a formula, such as "past + seq".
std::optional<Extent> Resolve(const FileDimension& dimension, const Bindings& bindings) {
  if (dimension.size) return Extent(*dimension.size);
  if (const auto found = bindings.find(dimension.name); found != bindings.end()) {
    return found->second;
  }
  const absl::StatusOr<Extent> formula = ParseExtent(dimension.name);
  return formula.ok() ? Resolve(*formula, bindings) : std::nullopt;
}

std::string ListNames(const std::set<std::string>& names) {
  const auto append = [](std::string* text, const std::string& name) { *text += Quoted(name); };
  return names.empty() ? "none" : absl::StrJoin(names, ", ", append);
}

absl::Status CheckOptionNames(const File& file, const ModelOptions& options) {
  std::set<std::string> inputs;
  std::set<std::string> declared;
  std::set<std::string> mentioned;
  for (const FileInput& input : file.inputs) {
    inputs.insert(input.name);
    for (const FileDimension& dimension : input.shape.value_or(std::vector<FileDimension>())) {
      if (dimension.name.empty()) continue;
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

absl::StatusOr<Bindings> BindDimensions(const ModelOptions& options) {
  Bindings ranges;
  for (const auto& [name, dimension] : options.ranges) {
    const Range& range = dimension.range;
    ranges[name] = range.lowest == range.highest ? range.lowest : Index::Symbol(name);
  }
  Bindings bindings = ranges;
  for (const auto& [name, extent] : options.bound) {
    const std::optional<Extent> size = Resolve(extent, ranges);
    if (!size) return BadInput("--dim ", Escaped(name), " mentions a dimension that has no size");
    bindings[name] = *size;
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
    const std::optional<Extent> size = Resolve(shape[i], bindings);
    if (!size) {
      return BadInput(flag, ": give ", shape[i].ToString(), " a size with --dim ",
                      shape[i].ToString(), "=N");
    }
    shape[i] = *size;
    if (!input.shape || (*input.shape)[i].name.empty()) continue;
    const std::string& name = (*input.shape)[i].name;
    if (const auto bound = bindings.find(name); bound != bindings.end() && bound->second != *size) {
      return BadInput(flag, " and --dim disagree about ", Quoted(name));
    }
    implied.emplace(name, *size);
  }
  return shape;
}

// `text` as one word for a shell.
std::string ShellWord(const std::string& text) {
  const bool plain = std::ranges::all_of(text, [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("_-./:=").find(c) != std::string_view::npos;
  });
  return plain ? text : Quoted(text);
}

// The shape that the file gives `input`. What it leaves open is added to `unbound`, where each
// axis gets a name of its own, since one name would tie them together.
Shape DeclaredShape(const FileInput& input, const Bindings& bindings,
                    std::map<std::string, std::string>& unbound, int& open_axes) {
  Shape shape;
  std::vector<std::string> example;
  bool unnamed = !input.shape;
  for (const FileDimension& dimension : input.shape.value_or(std::vector<FileDimension>(2))) {
    const std::optional<Extent> size = Resolve(dimension, bindings);
    shape.push_back(size.value_or(0));
    example.push_back(size ? size->ToString() : Cat("N", ++open_axes));
    if (size) continue;
    unnamed |= dimension.name.empty();
    if (dimension.name.empty()) continue;
    unbound.emplace(Cat("--dim ", ShellWord(Cat(dimension.name, "=N"))),
                    Cat("dimension ", Quoted(dimension.name), " of input ", Quoted(input.name)));
  }
  if (unnamed) {
    unbound.emplace(
        Cat("--shape ", ShellWord(Cat(input.name, "=", absl::StrJoin(example, "x")))),
        Cat(input.shape ? "a dimension" : "the shape", " of input ", Quoted(input.name)));
  }
  return shape;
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
      if (atom != nullptr && atom->kind == Atom::Kind::kSymbol) {
        dimensions.emplace(atom->name, ranges.at(atom->name));
      }
    }
  }
  for (const std::string& symbol : symbols) {
    if (!dimensions.contains(symbol)) {
      return BadInput("--dim: ", Quoted(symbol), " has a range, so it must be a whole dimension ",
                      "of some input");
    }
  }
  return dimensions;
}

}  // namespace

absl::StatusOr<BoundInputs> BindInputs(const File& file, const std::vector<FileInput>& needed,
                                       const ModelOptions& options) {
  WHET_RETURN_IF_ERROR(CheckOptionNames(file, options));
  WHET_ASSIGN_OR_RETURN(Bindings bindings, BindDimensions(options));
  std::map<std::string, Shape> shapes;
  Bindings implied;
  for (const FileInput& input : file.inputs) {
    const auto given = options.shapes.find(input.name);
    if (given == options.shapes.end()) continue;
    WHET_ASSIGN_OR_RETURN(shapes[input.name], GivenShape(input, given->second, bindings, implied));
  }
  bindings.merge(implied);

  BoundInputs bound;
  std::map<std::string, std::string> unbound;  // What each missing flag would bind.
  int open_axes = 0;
  for (const FileInput& input : needed) {
    if (!input.type.ok()) return Annotate(input.type.status(), Cat("input ", Quoted(input.name)));
    const auto given = shapes.find(input.name);
    bound.tensors.push_back({input.name, *input.type,
                             given != shapes.end()
                                 ? given->second
                                 : DeclaredShape(input, bindings, unbound, open_axes)});
  }
  if (!unbound.empty()) {
    std::string message = "the model leaves sizes open:";
    for (const auto& [flag, what] : unbound) message += Cat("\n  ", what, ": add ", flag);
    return BadInput(message, "\nFor a range of sizes, use --dim NAME=LO..HI; the parts of a ",
                    "--shape may be such names.");
  }
  WHET_ASSIGN_OR_RETURN(bound.dimensions, UsedDimensions(bound.tensors, options.ranges));
  return bound;
}

}  // namespace whet::importer
