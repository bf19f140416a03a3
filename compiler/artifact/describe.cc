#include "compiler/artifact/describe.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "compiler/artifact/assemble/temporaries.h"
#include "compiler/artifact/device/steps.h"
#include "compiler/artifact/element_type.h"
#include "compiler/artifact/embedded.h"
#include "compiler/artifact/tables/steps.h"
#include "compiler/ir/definitions.h"
#include "compiler/ir/limits.h"
#include "compiler/runtime/libraries/calls.h"
#include "compiler/schedule/target_list.h"
#include "proto/status.h"

namespace whet {
namespace {

// The weights that a caller passes to `prepack`.
std::vector<Operand> CallersWeights(const Executable& executable) {
  return executable.packing.baked() ? std::vector<Operand>() : executable.signature.weights;
}

std::string ModelHash(const GraphIdentity& identity, const Arrays& weights) {
  std::vector<std::string> digests(identity.places.size());
  for (const auto& [name, place] : identity.places) {
    if (const auto found = weights.find(name); found != weights.end()) {
      const Array& array = found->second;
      digests[place] = Digest(
          {reinterpret_cast<const char*>(array.data()), static_cast<size_t>(array.byte_size())});
    }
  }
  std::string all = identity.hash;
  for (const std::string& digest : digests) all += digest;
  return Digest(all);
}

std::vector<std::string> TargetNames(std::span<const Executable> executables) {
  std::vector<std::string> names;
  for (const Executable& executable : executables) names.push_back(executable.target.ToString());
  return names;
}

class TableWriter {
 public:
  TableWriter(const Executable& executable, std::span<const Executable> all, std::string model_hash)
      : executable_(executable),
        all_(all),
        model_hash_(std::move(model_hash)),
        signature_(executable.signature),
        ranges_(RangesOf(signature_.dimensions)),
        typical_(signature_.TypicalSizes()),
        formulas_(signature_.InputSymbols(), signature_.dimensions),
        tables_(*image_.New<WhetTables>()) {}

  absl::StatusOr<DataImage> Write() && {
    whet_descriptor& descriptor = tables_.descriptor;
    WriteIdentity(descriptor);
    WriteTarget(descriptor);
    WHET_RETURN_IF_ERROR(
        WriteTensors(signature_.inputs, descriptor.inputs, descriptor.input_count));
    WHET_RETURN_IF_ERROR(
        WriteTensors(signature_.outputs, descriptor.outputs, descriptor.output_count));
    WHET_RETURN_IF_ERROR(
        WriteTensors(CallersWeights(executable_), descriptor.weights, descriptor.weight_count));
    WHET_RETURN_IF_ERROR(WriteSymbols(descriptor));
    WriteStepInfos(descriptor);
    WriteLibraryCalls();
    WriteDeviceTables(executable_.run, executable_.name, image_, tables_);
    WriteSizes();
    tables_.header = executable_.packing.Header();
    WriteParts();
    if (executable_.packing.baked()) {
      image_.PointToSymbol(tables_.baked, RuntimeSymbol(executable_.name, kBakedWeightsSymbol));
    } else {
      descriptor.packed_bytes = tables_.header.total_bytes;
    }
    return std::move(image_);
  }

 private:
  template <typename T>
  T& NewSized() {
    T& made = *image_.New<T>();
    made.struct_size = sizeof made;
    return made;
  }

  void WriteIdentity(whet_descriptor& descriptor) {
    descriptor.struct_size = sizeof descriptor;
    descriptor.abi_version = WHET_ABI_VERSION;
    descriptor.threads = executable_.target.threads;
    descriptor.context_bytes = executable_.context_bytes();
    image_.PointToText(descriptor.whet_version, WhetVersion());
    image_.PointToText(descriptor.name, executable_.name);
    image_.PointToText(descriptor.graph_hash, absl::BytesToHexString(signature_.identity.hash));
    image_.PointToText(descriptor.model_hash, absl::BytesToHexString(model_hash_));
    descriptor.flag_count = executable_.flags.size();
    PointToTexts(descriptor.flags, executable_.flags);
  }

  void PointToTexts(const char* const* const& field, const std::vector<std::string>& texts) {
    const char** array = image_.New<const char*>(texts.size());
    for (size_t i = 0; i < texts.size(); ++i) image_.PointToText(array[i], texts[i]);
    image_.Point(field, array);
  }

  void WriteTarget(whet_descriptor& descriptor) {
    const Target& target = executable_.target;
    image_.PointToText(descriptor.target, target.ToString());
    descriptor.target_count = all_.size();
    PointToTexts(descriptor.targets, TargetNames(all_));
    tables_.cpu_features = FeatureBits(target);
    tables_.processor = {.l1_bytes = target.l1_bytes, .l2_bytes = target.l2_bytes};
    target.cpu.copy(tables_.processor.model, sizeof tables_.processor.model - 1);
    if (const size_t next = executable_.position + 1; next < all_.size()) {
      image_.PointToSymbol(tables_.next, TablesSymbol(all_[next]));
    }
  }

  void WriteParts() {
    std::vector<WhetPart> parts;
    for (const auto& [offset, bytes, readers] : executable_.packing.Parts()) {
      const size_t checksum_offset =
          parts.empty() ? offsetof(WhetPackedHeader, checksum)
                        : sizeof(WhetPackedHeader) + (parts.size() - 1) * sizeof(uint64_t);
      parts.push_back({offset, bytes, static_cast<int64_t>(checksum_offset),
                       static_cast<int64_t>(readers >> executable_.position & 1)});
    }
    image_.PointToCopy(tables_.parts, parts);
    tables_.part_count = std::ssize(parts);
  }

  const whet_dimension* NewDimension(const Extent& extent) {
    auto& dimension = NewSized<whet_dimension>();
    image_.PointToText(dimension.name,
                       extent.is_constant() ? "" : DimensionName(extent, signature_.dimensions));
    const Range range = NumericBounds(extent, ranges_);
    dimension.lowest = std::max<int64_t>(range.lowest, 0);
    dimension.highest = range.highest > kMaxTensorElements ? INT64_MAX : range.highest;
    const Atom* atom = extent.AsAtom();
    const bool is_symbol = atom != nullptr && atom->kind == Atom::Kind::kSymbol;
    dimension.step = is_symbol ? signature_.dimensions.at(atom->name).step : 1;
    dimension.typical = extent.Evaluate(typical_);
    return &dimension;
  }

  absl::Status WriteTensors(const std::vector<Operand>& operands,
                            const whet_tensor_info* const* const& field, uint32_t& count) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    std::vector<const whet_tensor_info*> infos;
    for (const Operand& operand : operands) {
      const Tensor& tensor = operand.tensor;
      if (tensor.shape.size() > WHET_MAX_RANK) {
        return BadInput("'", tensor.name, "' has more than ", WHET_MAX_RANK, " dimensions");
      }
      auto& info = NewSized<whet_tensor_info>();
      image_.PointToText(info.name, tensor.name);
      info.type = TypeCode(tensor.type);
      info.rank = static_cast<int32_t>(tensor.shape.size());
      if (operand.constant) info.place = signature_.identity.places.at(tensor.name);
      WHET_ASSIGN_OR_RETURN(
          const std::optional<int64_t> most,
          BoundOf(ByteCount(tensor), signature_, ranges_, Cat("'", tensor.name, "'")));
      info.max_bytes = most.value_or(0);
      info.sized_by_run = signature_.IsSizedByRun(tensor) ? 1 : 0;
      info.lowest_value = operand.values ? operand.values->lowest : -kInfinity;
      info.highest_value = operand.values ? operand.values->highest : kInfinity;
      std::vector<const whet_dimension*> dimensions;
      for (const Extent& extent : tensor.shape) dimensions.push_back(NewDimension(extent));
      image_.PointToEach(info.dimensions, dimensions);
      infos.push_back(&info);
    }
    image_.PointToEach(field, infos);
    count = infos.size();
    return absl::OkStatus();
  }

  absl::StatusOr<WhetSymbol> SourceOf(const std::string& symbol) const {
    for (int32_t input = 0; input < signature_.inputs.size(); ++input) {
      const Shape& shape = signature_.inputs[input].tensor.shape;
      const auto found = std::find(shape.begin(), shape.end(), Index::Symbol(symbol));
      if (found != shape.end()) {
        return WhetSymbol{input, static_cast<int32_t>(found - shape.begin())};
      }
    }
    return BadInput("no input has ", symbol, " as a dimension, so it needs a single size: --dim ",
                    symbol, "=N");
  }

  absl::Status WriteSymbols(whet_descriptor& descriptor) {
    std::vector<const whet_dimension*> symbols;
    std::vector<WhetSymbol> sources;
    for (const std::string& name : signature_.InputSymbols()) {
      symbols.push_back(NewDimension(Index::Symbol(name)));
      WHET_ASSIGN_OR_RETURN(sources.emplace_back(), SourceOf(name));
    }
    descriptor.symbol_count = symbols.size();
    image_.PointToEach(descriptor.symbols, symbols);
    image_.PointToCopy(tables_.symbols, sources);
    return absl::OkStatus();
  }

  const Routine::Choice& TypicalChoice(const Routine::Call& call) const {
    return *std::ranges::find_if(call.choices, [&](const Routine::Choice& choice) {
      for (size_t i = 0; i < choice.box.size(); ++i) {
        const int64_t size = call.sizes[i].Evaluate(typical_);
        if (size < choice.box[i].lowest || size > choice.box[i].highest) return false;
      }
      return true;
    });
  }

  void WriteStepInfos(whet_descriptor& descriptor) {
    std::vector<const whet_step_info*> infos;
    for (const Routine::Call& call : executable_.run.calls) {
      auto& info = NewSized<whet_step_info>();
      image_.PointToText(info.label, call.label);
      info.workload = call.workload;
      image_.PointToText(info.nodes, call.nodes);
      info.recorded_us = WhetPredictUs(call.timings.data(), std::ssize(call.timings),
                                       call.work.Evaluate(typical_));
      const Schedule schedule = ScheduleOf(
          executable_.run, call, call.choices.empty() ? Routine::Choice() : TypicalChoice(call));
      image_.PointToText(info.backend, schedule.backend);
      image_.PointToText(info.implementation, schedule.implementation);
      infos.push_back(&info);
    }
    descriptor.step_count = infos.size();
    image_.PointToEach(descriptor.steps, infos);
  }

  void WriteLibraryCalls() {
    const std::vector<Routine::LibraryUse>& uses = executable_.run.library_calls;
    if (uses.empty()) return;
    image_.PointToSymbol(tables_.libraries,
                         RuntimeSymbol(executable_.name, kLibraryFunctionsSymbol));
    auto* calls = image_.New<WhetLibraryCall>(uses.size());
    image_.Point(tables_.library_calls, calls);
    for (const auto& [call, first_size, weights] : uses) {
      const int64_t weights_offset = weights ? executable_.run.buffers[*weights].address.offset : 0;
      WhetLibraryCall& written = calls[tables_.library_call_count++];
      std::vector<int64_t> words;
      for (const auto& [word, value] : call.symbolic) words.push_back(word);
      written = {call.At(typical_), nullptr, std::ssize(words), first_size, weights_offset};
      image_.PointToCopy(written.words, words);
    }
  }

  // All that has formulas. The run comes last, since it notes which of them each variable affects.
  void WriteSizes() {
    std::vector<int32_t> dimensions;
    std::vector<int32_t> traits;
    for (const std::vector<Operand>* operands : {&signature_.inputs, &signature_.outputs}) {
      for (const Operand& operand : *operands) {
        const size_t first = traits.size();
        for (const Extent& extent : operand.tensor.shape) {
          dimensions.push_back(formulas_.PositionOf(extent));
          traits.push_back(signature_.IsComputed(extent) ? kWhetComputed : 0);
        }
        const auto squeezed = signature_.squeezed_axes.find(operand.tensor.name);
        if (squeezed == signature_.squeezed_axes.end()) continue;
        for (const int axis : squeezed->second) traits[first + axis] |= kWhetSqueezed;
      }
    }
    image_.PointToCopy(tables_.dimensions, dimensions);
    image_.PointToCopy(tables_.traits, traits);
    std::vector<WhetAddress> results;
    for (const int buffer : executable_.run.results) {
      results.push_back(executable_.run.buffers[buffer].address);
    }
    image_.PointToCopy(tables_.results, results);

    auto* conditions = image_.New<WhetCondition>(signature_.conditions.size());
    image_.Point(tables_.conditions, conditions);
    for (const Condition& condition : signature_.conditions) {
      WriteCondition(condition, formulas_, image_, conditions[tables_.condition_count++]);
    }
    WriteRoutine(executable_.prepack, executable_.name, formulas_, image_, tables_.prepack);
    WriteRoutine(executable_.run, executable_.name, formulas_, image_, tables_.run);
    image_.PointToCopy(tables_.formulas, formulas_.formulas());
    tables_.formula_count = std::ssize(formulas_.formulas());
  }

  const Executable& executable_;
  std::span<const Executable> all_;
  std::string model_hash_;
  const ModelSignature& signature_;
  SymbolRanges ranges_;
  Sizes typical_;
  FormulaTable formulas_;
  DataImage image_;
  WhetTables& tables_;
};

// Names come from the user's file, and must not be able to end the comment.
std::string ListInComment(const std::string& title, const std::vector<Operand>& operands,
                          const ModelSignature& signature) {
  if (operands.empty()) return "";
  std::string text = Cat("//\n// ", title, ":\n");
  for (size_t i = 0; i < operands.size(); ++i) {
    const Tensor& tensor = operands[i].tensor;
    std::vector<std::string> shape;
    for (const Extent& extent : tensor.shape) {
      shape.push_back(DimensionName(extent, signature.dimensions));
    }
    text += Cat("//   ", i, "  ", absl::CEscape(tensor.name), ": ", TypeName(tensor.type), "[",
                absl::CEscape(absl::StrJoin(shape, ", ")), "]",
                signature.IsSizedByRun(tensor) ? ", sized by the run" : "",
                signature.squeezed_axes.contains(tensor.name) ? ", less the axes that are 1" : "",
                "\n");
  }
  return text;
}

}  // namespace

std::string DimensionName(Extent extent, const Dimensions& dimensions) {
  extent = WithoutDefinitions(extent, dimensions);
  // 8 * (height / 8) is the height, if that goes in steps of 8.
  for (const auto& [name, dimension] : dimensions) {
    if (dimension.step == 1) continue;
    const Extent allowed = Index::Symbol(name) * dimension.step + dimension.range.lowest;
    if (Substitute(extent, {.symbols = {{name, allowed}}}) == allowed) return name;
  }
  const Atom* atom = extent.AsAtom();
  return atom != nullptr && atom->kind == Atom::Kind::kSymbol ? atom->name : extent.ToString();
}

absl::StatusOr<std::vector<DataImage>> TablesImages(std::span<const Executable> executables) {
  const std::string hash =
      ModelHash(executables.front().signature.identity, executables.front().weights);
  std::vector<DataImage> images;
  for (const Executable& executable : executables) {
    WHET_ASSIGN_OR_RETURN(images.emplace_back(),
                          TableWriter(executable, executables, hash).Write());
  }
  return images;
}

std::string TablesSymbol(const Executable& executable) {
  const int position = executable.position;
  return RuntimeSymbol(executable.name, Cat("kWhetTables", position == 0 ? "" : Cat(position)));
}

std::string HeaderText(std::span<const Executable> executables) {
  const Executable& executable = executables.front();
  const ModelSignature& signature = executable.signature;
  std::string text = Cat(kHeaderBanner, " ", WhetVersion(), " for ",
                         absl::StrJoin(TargetNames(executables), "\n// and for "), ".\n",
                         ListInComment("Inputs", signature.inputs, signature),
                         ListInComment("Outputs", signature.outputs, signature),
                         ListInComment("Weights", CallersWeights(executable), signature));
  const std::vector<std::string> symbols = signature.InputSymbols();
  if (!symbols.empty()) text += "//\n// Sizes:\n";
  for (const std::string& name : symbols) {
    const Range& range = signature.dimensions.at(name).range;
    text += Cat("//   ", absl::CEscape(name), ": ", range.lowest, "..",
                range.open() ? "" : Cat(range.highest), "\n");
  }
  // The full stop keeps a backslash from ending the line.
  for (const Condition& condition : signature.conditions) {
    text += Cat("//   ", absl::CEscape(ToString(condition)), ".\n");
  }
  const std::string_view interface = InterfaceSource();
  const size_t begin = interface.find("\n#ifndef");
  const std::string declarations(interface.substr(begin, interface.rfind("// NO") - begin));
  return text + absl::StrReplaceAll(declarations, {{"MODEL_", executable.name + "_"}});
}

}  // namespace whet
