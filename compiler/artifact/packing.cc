#include "compiler/artifact/packing.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "compiler/artifact/memory_plan.h"
#include "compiler/artifact/routine.h"
#include "compiler/codegen/jit.h"
#include "compiler/ir/text/text.h"
#include "proto/status.h"

namespace whet {
namespace {

static_assert(sizeof(WhetPackedHeader) == 128);

constexpr uint64_t kAllReaders = ~uint64_t{0};

Program CopyProgram(const Tensor& tensor) {
  const Tensor flat{"a0", tensor.type, {ElementCount(tensor.shape)}};
  const auto element = [&](const std::vector<Index>& at) { return Read(flat, at); };
  return {{{flat}}, {MakeStage("out", flat.shape, element)}, {"out"}};
}

}  // namespace

int64_t Packing::Value::bytes() const { return WholeLines(ByteCount(tensor).Evaluate({})); }

Packing::Packing(const std::vector<Operand>& weights, const Arrays& arrays,
                 const GraphIdentity& identity, const Program& prepack, bool baked)
    : baked_(baked), graph_hash_(identity.hash) {
  std::map<std::tuple<const std::byte*, Type, int64_t>, int> places_by_memory;
  for (const Operand& operand : weights) {
    int place = identity.places.at(operand.tensor.name);
    if (const auto found = arrays.find(operand.tensor.name); found != arrays.end()) {
      const Array& array = found->second;
      place = places_by_memory.try_emplace({array.data(), array.type(), array.size()}, place)
                  .first->second;
    }
    weights_[operand.tensor.name] = {.tensor = operand.tensor, .digest = Digest(Cat(place))};
  }
  for (const Stage& stage : prepack.stages) stages_.emplace(stage.tensor.name, stage);
}

Packing Packing::Merge(std::span<const Packing* const> packings,
                       std::vector<std::vector<int>>& positions) {
  // All advance in step, so that what they compute from one weight is computed at about one time,
  // and the weight can be freed.
  std::vector<std::tuple<double, size_t, size_t>> order;
  positions.clear();
  for (size_t p = 0; p < packings.size(); ++p) {
    const size_t count = packings[p]->values_.size();
    positions.emplace_back(count);
    for (size_t v = 0; v < count; ++v) {
      order.emplace_back(static_cast<double>(v) / static_cast<double>(count), p, v);
    }
  }
  std::ranges::sort(order);
  Packing merged(packings.front()->baked_, packings.front()->graph_hash_);
  std::map<int, uint64_t> readers;
  for (const auto& [progress, p, v] : order) {
    Value value = packings[p]->values_[v];
    for (int& operand : value.operands) operand = positions[p][operand];
    const bool placed = std::exchange(value.offset, std::nullopt).has_value();
    positions[p][v] = merged.Intern(std::move(value));
    if (placed) readers[positions[p][v]] |= uint64_t{1} << p;
  }

  std::map<uint64_t, std::vector<int>, std::greater<>> parts;
  for (const auto& [value, bits] : readers) parts[bits].push_back(value);
  if (!merged.baked_ && parts.size() > 1) {
    const int64_t bytes = WholeLines(std::ssize(parts) * int64_t{sizeof(uint64_t)});
    merged.parts_.push_back({merged.bytes_, bytes, kAllReaders});
    merged.bytes_ += bytes;
  }
  for (const auto& [bits, values] : parts) merged.AddPart(bits, values);
  return merged;
}

// The system maps a file in pieces of up to a huge page, so two large parts do not share one.
void Packing::AddPart(uint64_t readers, const std::vector<int>& values) {
  int64_t bytes = 0;
  for (const int value : values) bytes += values_[value].bytes();
  if (!parts_.empty() && std::min(parts_.back().bytes, bytes) >= kWorthHugePagesBytes) {
    bytes_ = (bytes_ + kHugePageBytes - 1) / kHugePageBytes * kHugePageBytes;
  }
  parts_.push_back({bytes_, bytes, readers});
  for (const int value : values) {
    values_[value].offset = bytes_;
    bytes_ += values_[value].bytes();
  }
}

std::vector<Packing::Part> Packing::Parts() const {
  constexpr int64_t kHeaderBytes = sizeof(WhetPackedHeader);
  if (!parts_.empty()) return parts_;
  return {{kHeaderBytes, bytes_ - kHeaderBytes, kAllReaders}};
}

bool Packing::IsConstant(const std::string& name) const {
  return weights_.contains(name) || stages_.contains(name);
}

int Packing::Place(const KernelArgument& argument, const Step& step) {
  int placed = 0;
  if (argument.prepack) {
    std::vector<int> operands;
    for (const Operand& operand : argument.prepack->operands) {
      operands.push_back(ValueOf(step.tensors.at(operand.tensor.name)));
    }
    placed = Computed(*argument.prepack, std::move(operands));
  } else {
    placed = ValueOf(step.tensors.at(argument.tensor.name));
    if (!baked_ && !values_[placed].program) {
      placed = Computed(CopyProgram(values_[placed].tensor), {placed});
    }
  }
  Value& value = values_[placed];
  if (!value.offset) {
    value.offset = bytes_;
    bytes_ += value.bytes();
  }
  return placed;
}

// Depth first, on a stack of its own, since a chain of stages can be long.
int Packing::ValueOf(const std::string& name) {
  std::vector<std::string> pending = {name};
  while (!pending.empty()) {
    const std::string next = pending.back();
    if (by_name_.contains(next)) {
      pending.pop_back();
    } else if (const auto weight = weights_.find(next); weight != weights_.end()) {
      by_name_[next] = Intern(weight->second);
    } else {
      IsolatedStage isolated = Isolate(stages_.at(next));
      std::vector<int> operands;
      for (const std::string& source : isolated.sources) {
        if (const auto known = by_name_.find(source); known != by_name_.end()) {
          operands.push_back(known->second);
        } else {
          pending.push_back(source);
        }
      }
      if (operands.size() < isolated.sources.size()) continue;
      by_name_[next] = Computed(std::move(isolated.program), std::move(operands));
    }
  }
  return by_name_.at(name);
}

int Packing::Computed(Program program, std::vector<int> operands) {
  std::string recipe = ToString(program);
  for (const int operand : operands) recipe += values_[operand].digest;
  Tensor result = program.FindStage(program.outputs.front())->tensor;
  return Intern({.tensor = std::move(result),
                 .program = std::move(program),
                 .operands = std::move(operands),
                 .digest = Digest(recipe)});
}

int Packing::Intern(Value value) {
  const auto [found, is_new] = by_digest_.emplace(value.digest, values_.size());
  if (is_new) values_.push_back(std::move(value));
  return found->second;
}

WhetPackedHeader Packing::Header() const {
  std::string layout;
  for (const Value& value : values_) {
    if (value.offset) layout += Cat(*value.offset, " ", value.digest);
  }
  // The parts say what each checksum covers.
  for (size_t i = 1; i < parts_.size(); ++i) layout += Cat(" part ", parts_[i].offset);
  WhetPackedHeader header{.magic = {'W', 'H', 'E', 'T', 'P', 'A', 'C', 'K'},
                          .version = kWhetPackedVersion,
                          .header_bytes = sizeof header,
                          .total_bytes = static_cast<uint64_t>(bytes_)};
  std::ranges::copy(graph_hash_, header.graph_hash);
  std::ranges::copy(Digest(layout), header.layout_hash);
  return header;
}

absl::Status Packing::Bake(Arrays weights,
                           const std::function<void(int64_t, const Array&)>& write) const {
  std::vector<int> uses(values_.size());
  std::map<int, Array> live;
  for (int i = 0; i < values_.size(); ++i) {
    for (const int operand : values_[i].operands) ++uses[operand];
    if (!values_[i].program) live.emplace(i, weights.at(values_[i].tensor.name));
  }
  weights.clear();

  OneOffRunner runner;
  for (int i = 0; i < values_.size(); ++i) {
    const Value& value = values_[i];
    if (value.program) {
      Arrays operands;
      for (size_t k = 0; k < value.operands.size(); ++k) {
        const Tensor& operand = value.program->operands[k].tensor;
        const int source = value.operands[k];
        operands.emplace(operand.name, live.at(source).Reshaped(Evaluate(operand.shape, {})));
        if (--uses[source] == 0) live.erase(source);
      }
      const absl::StatusOr<Arrays> result = runner.Run(*value.program, operands);
      WHET_RETURN_IF_ERROR(Annotate(result.status(), "computing the model's constants"));
      live.emplace(i, result->begin()->second);
    }
    if (value.offset) write(*value.offset, live.at(i));
    if (uses[i] == 0) live.erase(i);
  }
  return absl::OkStatus();
}

}  // namespace whet
