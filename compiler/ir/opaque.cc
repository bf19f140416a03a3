#include "compiler/ir/opaque.h"

#include <algorithm>
#include <array>

#include "proto/status.h"

namespace whet {
namespace {

// A type's position here is its number in a call's sizes.
constexpr std::array kRoutineTypes = {Type::kF32, Type::kF64, Type::kI32, Type::kI64};
// Rows that threads share are divided into at most this many pieces, each with its own workspace.
constexpr int64_t kMostRowPieces = 16;
// A key with its position. Sorting takes room for two of them an item.
constexpr int64_t kKeyedBytes = 16;

int64_t ElementNumber(Type type) {
  const auto* const found = std::ranges::find(kRoutineTypes, type);
  WHET_CHECK(found != kRoutineTypes.end(), "no routine computes with ", TypeName(type));
  return found - kRoutineTypes.begin();
}

int64_t FlagNumber(bool flag) { return flag ? 1 : 0; }

Shape AxesBefore(const Tensor& tensor, size_t end) {
  return {tensor.shape.begin(), tensor.shape.begin() + end};
}

Extent CountFromAxis(const Tensor& tensor, size_t begin) {
  return ElementCount({tensor.shape.begin() + begin, tensor.shape.end()});
}

Tensor CountResult(const std::string& name) { return {Cat(name, "/count"), Type::kI64, {}}; }

}  // namespace

Type RoutineType(Type type) {
  if (IsFloat(type)) return type == Type::kF64 ? Type::kF64 : Type::kF32;
  return ByteSize(type) == 8 || type == Type::kU32 ? Type::kI64 : Type::kI32;
}

OpaqueCall AccumulateCall(const std::string& name, const Tensor& x, const Accumulation& how) {
  return {.routine = "Accumulate",
          .arguments = {x},
          .results = {{name, x.type, x.shape}},
          .sizes = {ElementCount(AxesBefore(x, how.axis)), x.shape[how.axis],
                    CountFromAxis(x, how.axis + 1), FlagNumber(how.product),
                    FlagNumber(how.exclusive), FlagNumber(how.reverse), ElementNumber(x.type)}};
}

OpaqueCall CompactCall(const std::string& name, const Tensor& mask, const Extent& length) {
  return {.routine = "Compact",
          .arguments = {mask},
          .results = {{name, Type::kI64, {length}}, CountResult(name)},
          .sizes = {length}};
}

OpaqueCall FourierCall(const std::string& name, const Tensor& signal, const Extent& bins,
                       bool inverse) {
  constexpr int64_t kComplexBytes = 16;
  Shape shape = AxesBefore(signal, signal.shape.size() - 2);
  const Extent rows = ElementCount(shape);
  const Extent& length = signal.shape[shape.size()];
  const Extent pieces = Min(rows, kMostRowPieces);
  shape.insert(shape.end(), {bins, 2});
  // A chirp of the length. Roots, a filter and two buffers a piece, of up to three times that.
  const Extent values = length + (2 + 2 * pieces) * 3 * length;
  return {.routine = "Fourier",
          .arguments = {signal},
          .results = {{name, signal.type, shape}},
          .sizes = {rows, length, signal.shape.back(), bins, FlagNumber(inverse),
                    ElementNumber(signal.type), pieces},
          .workspace_bytes = values * kComplexBytes};
}

OpaqueCall RandomCall(const std::string& name, Type type, const Shape& shape,
                      std::optional<uint32_t> seed, int64_t stream) {
  return {.routine = "Random",
          .results = {{name, type, shape}},
          .sizes = {ElementCount(shape), ElementNumber(type), FlagNumber(seed.has_value()),
                    int64_t{seed.value_or(0)}, stream}};
}

OpaqueCall ScatterCall(const std::string& name, const Tensor& data, int row_axes,
                       const Tensor& targets, const Tensor& updates, Merge merge) {
  const Extent width = CountFromAxis(data, row_axes);
  return {.routine = "Scatter",
          .arguments = {data, targets, updates},
          .results = {{name, data.type, data.shape}},
          .sizes = {ElementCount(AxesBefore(data, row_axes)), ElementCount(targets.shape), width,
                    width * ByteSize(data.type), static_cast<int64_t>(merge),
                    merge == Merge::kReplace ? 0 : ElementNumber(data.type)},
          .in_place = true};
}

OpaqueCall SuppressCall(const std::string& name, const Tensor& boxes, const Tensor& scores,
                        const Tensor& thresholds, const Suppression& how) {
  // Kept boxes are stored in blocks of 16, which this leaves room to fill.
  const Extent kept_bytes = (how.most + 16) * 24;
  const Extent piece_bytes = scores.shape[2] * (3 * kKeyedBytes) + kept_bytes;
  const Extent rows = scores.shape[0] * scores.shape[1];
  const Extent pieces = Min(rows, kMostRowPieces);
  return {.routine = "Suppress",
          .arguments = {boxes, scores, thresholds},
          .results = {{name, Type::kI64, {rows * how.most, 3}}, CountResult(name)},
          .sizes = {scores.shape[0], scores.shape[1], scores.shape[2], how.most,
                    FlagNumber(how.centered), FlagNumber(how.filtered), pieces, piece_bytes},
          .workspace_bytes = pieces * piece_bytes + rows * ByteSize(Type::kI64)};
}

OpaqueCall TopKCall(const std::string& name, const Tensor& x, const Extent& k, bool largest) {
  Shape shape = AxesBefore(x, x.shape.size() - 1);
  const Extent rows = ElementCount(shape);
  const Extent pieces = Min(rows, kMostRowPieces);
  const Extent candidates = Min(x.shape.back(), 3 * k);
  shape.push_back(k);
  return {.routine = "TopK",
          .arguments = {x},
          .results = {{name, Type::kI64, shape}},
          .sizes = {rows, x.shape.back(), k, FlagNumber(largest), ElementNumber(x.type), pieces,
                    candidates},
          .workspace_bytes = pieces * candidates * (2 * kKeyedBytes)};
}

OpaqueCall UniqueCall(const std::string& name, const Tensor& x, int row_axes, bool by_value) {
  const Extent rows = ElementCount(AxesBefore(x, row_axes));
  const auto list = [&](const char* role) { return Tensor{Cat(name, role), Type::kI64, {rows}}; };
  return {.routine = "Unique",
          .arguments = {x},
          .results = {list("/firsts"), list("/members"), list("/groups"), CountResult(name)},
          .sizes = {rows, CountFromAxis(x, row_axes), FlagNumber(by_value), ElementNumber(x.type)},
          .workspace_bytes = rows * (2 * kKeyedBytes + 1)};
}

}  // namespace whet
