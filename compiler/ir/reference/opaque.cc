#include "compiler/ir/reference/opaque.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstring>
#include <map>
#include <numbers>
#include <numeric>
#include <vector>

#include "compiler/ir/opaque.h"
#include "proto/status.h"

namespace whet::reference {
namespace {

// compiler/ir/opaque.cc gives the order of each routine's sizes.
struct Invocation {
  std::span<const Array> arguments;
  std::span<const int64_t> sizes;
  std::span<Array> results;
};

bool ElementPrecedes(const Array& x, int64_t a, int64_t b) {
  if (!IsFloat(x.type())) return x.GetInteger(a) < x.GetInteger(b);
  return std::isnan(x.GetReal(b)) ? !std::isnan(x.GetReal(a)) : x.GetReal(a) < x.GetReal(b);
}

// The positions in a row that starts at `start`, best first.
std::vector<int64_t> RankedPositions(const Array& x, int64_t start, int64_t length, bool largest) {
  std::vector<int64_t> positions(length);
  std::iota(positions.begin(), positions.end(), 0);
  std::ranges::stable_sort(positions, [&](int64_t a, int64_t b) {
    return ElementPrecedes(x, start + (largest ? b : a), start + (largest ? a : b));
  });
  return positions;
}

int64_t MergedInteger(Merge merge, int64_t a, int64_t b) {
  if (merge == Merge::kAdd) return static_cast<int64_t>(static_cast<uint64_t>(a) + b);
  if (merge == Merge::kMultiply) return static_cast<int64_t>(static_cast<uint64_t>(a) * b);
  return merge == Merge::kMax ? std::max(a, b) : std::min(a, b);
}

template <typename Real>
Real MergedReal(Merge merge, Real a, Real b) {
  if (merge == Merge::kAdd || std::isnan(a) || std::isnan(b)) return a + b;
  if (merge == Merge::kMultiply) return a * b;
  return merge == Merge::kMax ? std::max(a, b) : std::min(a, b);
}

absl::Status EvaluateAccumulate(const Invocation& call) {
  const Array& x = call.arguments[0];
  Array& y = call.results[0];
  const int64_t length = call.sizes[1];
  const int64_t inner = call.sizes[2];
  const Merge merge = call.sizes[3] != 0 ? Merge::kMultiply : Merge::kAdd;
  const bool exclusive = call.sizes[4] != 0;
  const bool reverse = call.sizes[5] != 0;
  for (int64_t column = 0; column < call.sizes[0] * inner; ++column) {
    int64_t integer = merge == Merge::kAdd ? 0 : 1;
    long double real = integer;
    for (int64_t i = 0; i < length; ++i) {
      const int64_t position = reverse ? length - 1 - i : i;
      const int64_t at = (column / inner * length + position) * inner + column % inner;
      if (IsFloat(x.type())) {
        const auto next = MergedReal<long double>(merge, real, x.GetReal(at));
        y.SetReal(at, static_cast<double>(exclusive ? real : next));
        real = next;
      } else {
        const int64_t next = MergedInteger(merge, integer, x.GetInteger(at));
        y.SetInteger(at, exclusive ? integer : next);
        integer = next;
      }
    }
  }
  return absl::OkStatus();
}

absl::Status EvaluateCompact(const Invocation& call) {
  int64_t count = 0;
  for (int64_t i = 0; i < call.sizes[0]; ++i) {
    if (call.arguments[0].GetInteger(i) != 0) call.results[0].SetInteger(count++, i);
  }
  call.results[1].SetInteger(0, count);
  return absl::OkStatus();
}

// By the definition, and so in quadratic time.
absl::Status EvaluateFourier(const Invocation& call) {
  const Array& signal = call.arguments[0];
  const int64_t length = call.sizes[1];
  const int64_t channels = call.sizes[2];
  const int64_t bins = call.sizes[3];
  const bool inverse = call.sizes[4] != 0;
  const auto real_length = static_cast<double>(length);
  std::vector<std::complex<double>> roots(length);
  for (int64_t k = 0; k < length; ++k) {
    roots[k] = std::polar(inverse ? 1 / real_length : 1, (inverse ? 2 : -2) * std::numbers::pi *
                                                             static_cast<double>(k) / real_length);
  }
  std::vector<std::complex<double>> values(length);
  for (int64_t row = 0; row < call.sizes[0]; ++row) {
    for (int64_t i = 0; i < length; ++i) {
      const int64_t at = (row * length + i) * channels;
      values[i] = {signal.GetReal(at), channels == 2 ? signal.GetReal(at + 1) : 0};
    }
    for (int64_t k = 0; k < bins; ++k) {
      std::complex<double> sum;
      for (int64_t i = 0; i < length; ++i) sum += values[i] * roots[i * k % length];
      call.results[0].SetReal((row * bins + k) * 2, sum.real());
      call.results[0].SetReal((row * bins + k) * 2 + 1, sum.imag());
    }
  }
  return absl::OkStatus();
}

class SplitMix64 {
 public:
  explicit SplitMix64(uint64_t seed, uint64_t skipped = 0) : state_(seed + skipped * kStep) {}

  uint64_t Next() {
    uint64_t mixed = state_ += kStep;
    for (const auto& [shift, factor] :
         {std::pair(30, 0xBF58476D1CE4E5B9U), std::pair(27, 0x94D049BB133111EBU)}) {
      mixed = (mixed ^ (mixed >> shift)) * factor;
    }
    return mixed ^ (mixed >> 31);
  }

 private:
  static constexpr uint64_t kStep = 0x9E3779B97F4A7C15U;
  uint64_t state_;
};

// The seed's generator seeds one for each stream, and that seeds one for each call. An f64 is the
// top of a word, and an f32 the top of half a word.
absl::Status EvaluateRandom(const Invocation& call) {
  Array& values = call.results[0];
  SplitMix64 words(SplitMix64(SplitMix64(call.sizes[3], call.sizes[4]).Next()).Next());
  uint64_t word = 0;
  for (int64_t i = 0; i < values.size(); ++i) {
    if (values.type() == Type::kF64) {
      values.SetReal(i, std::ldexp(words.Next() >> 11, -53));
    } else {
      word = i % 2 == 0 ? words.Next() : word >> 32;
      values.SetReal(i, std::ldexp(static_cast<uint32_t>(word) >> 8, -24));
    }
  }
  return absl::OkStatus();
}

absl::Status EvaluateScatter(const Invocation& call) {
  const Array& updates = call.arguments[1];
  Array& data = call.results[0];
  const int64_t width = call.sizes[2];
  const auto merge = static_cast<Merge>(call.sizes[4]);
  const int bytes = ByteSize(data.type());
  for (int64_t i = 0; i < call.sizes[1]; ++i) {
    const int64_t row = call.arguments[0].GetInteger(i);
    if (row < 0 || row >= call.sizes[0]) return absl::OutOfRangeError("a target is not a row");
    for (int64_t j = 0; j < width; ++j) {
      const int64_t to = row * width + j;
      const int64_t from = i * width + j;
      if (merge == Merge::kReplace) {
        std::memcpy(data.data() + to * bytes, updates.data() + from * bytes, bytes);
      } else if (IsFloat(data.type())) {
        data.SetReal(to, MergedReal(merge, data.GetReal(to), updates.GetReal(from)));
      } else {
        data.SetInteger(to, MergedInteger(merge, data.GetInteger(to), updates.GetInteger(from)));
      }
    }
  }
  return absl::OkStatus();
}

// Each step is rounded to f32.
bool BoxesOverlap(std::span<const float> a, std::span<const float> b, bool centered,
                  float threshold) {
  const auto ends = [&](std::span<const float> box, int axis) -> std::pair<float, float> {
    if (!centered) return std::minmax(box[axis], box[axis + 2]);
    return {box[axis] - box[axis + 2] / 2, box[axis] + box[axis + 2] / 2};
  };
  float a_area = 1;
  float b_area = 1;
  float shared = 1;
  for (int axis = 0; axis < 2; ++axis) {
    const auto [a_low, a_high] = ends(a, axis);
    const auto [b_low, b_high] = ends(b, axis);
    const float side = std::min(a_high, b_high) - std::max(a_low, b_low);
    if (side <= 0) return false;
    a_area *= a_high - a_low;
    b_area *= b_high - b_low;
    shared *= side;
  }
  return shared / (a_area + b_area - shared) > threshold;
}

absl::Status EvaluateSuppress(const Invocation& call) {
  const Array& scores = call.arguments[1];
  const std::span<const float> thresholds = call.arguments[2].elements<float>();
  const int64_t classes = call.sizes[1];
  const int64_t count = call.sizes[2];
  const bool centered = call.sizes[4] != 0;
  const bool filtered = call.sizes[5] != 0;
  int64_t written = 0;
  for (int64_t row = 0; row < call.sizes[0] * classes; ++row) {
    const auto box = [&](int64_t i) {
      return call.arguments[0].elements<float>().subspan((row / classes * count + i) * 4, 4);
    };
    std::vector<int64_t> kept;
    for (const int64_t i : RankedPositions(scores, row * count, count, /*largest=*/true)) {
      const bool passes = !filtered || scores.GetReal(row * count + i) > thresholds[1];
      const auto overlaps = [&](int64_t other) {
        return BoxesOverlap(box(i), box(other), centered, thresholds[0]);
      };
      if (!passes || std::ssize(kept) == call.sizes[3] || std::ranges::any_of(kept, overlaps)) {
        continue;
      }
      kept.push_back(i);
      for (const int64_t part : {row / classes, row % classes, i}) {
        call.results[0].SetInteger(written++, part);
      }
    }
  }
  call.results[1].SetInteger(0, written / 3);
  return absl::OkStatus();
}

absl::Status EvaluateTopK(const Invocation& call) {
  const int64_t length = call.sizes[1];
  const int64_t k = call.sizes[2];
  if (k > length) return absl::OutOfRangeError("k is above the length of the axis");
  for (int64_t row = 0; row < call.sizes[0]; ++row) {
    const std::vector<int64_t> positions =
        RankedPositions(call.arguments[0], row * length, length, call.sizes[3] != 0);
    for (int64_t i = 0; i < k; ++i) call.results[0].SetInteger(row * k + i, positions[i]);
  }
  return absl::OkStatus();
}

absl::Status EvaluateUnique(const Invocation& call) {
  const int64_t width = call.sizes[1];
  const auto precedes = [&](int64_t a, int64_t b) {
    for (int64_t j = 0; j < width; ++j) {
      if (ElementPrecedes(call.arguments[0], a * width + j, b * width + j)) return true;
      if (ElementPrecedes(call.arguments[0], b * width + j, a * width + j)) return false;
    }
    return false;
  };
  std::map<int64_t, std::vector<int64_t>, decltype(precedes)> equal_rows(precedes);
  for (int64_t row = 0; row < call.sizes[0]; ++row) equal_rows[row].push_back(row);
  std::vector<std::vector<int64_t>> groups;
  for (const auto& [first, rows] : equal_rows) groups.push_back(rows);
  if (call.sizes[2] == 0) std::ranges::sort(groups);
  for (int64_t group = 0; group < std::ssize(groups); ++group) {
    call.results[0].SetInteger(group, groups[group][0]);
    call.results[1].SetInteger(group, std::ssize(groups[group]));
    for (const int64_t row : groups[group]) call.results[2].SetInteger(row, group);
  }
  call.results[3].SetInteger(0, std::ssize(groups));
  return absl::OkStatus();
}

}  // namespace

absl::Status EvaluateOpaque(const std::string& routine, std::span<const Array> arguments,
                            std::span<const int64_t> sizes, std::span<Array> results) {
  static const std::map<std::string, absl::Status (*)(const Invocation&)> kRoutines = {
      {"Accumulate", EvaluateAccumulate},
      {"Compact", EvaluateCompact},
      {"Fourier", EvaluateFourier},
      {"Random", EvaluateRandom},
      {"Scatter", EvaluateScatter},
      {"Suppress", EvaluateSuppress},
      {"TopK", EvaluateTopK},
      {"Unique", EvaluateUnique},
  };
  const auto found = kRoutines.find(routine);
  if (found == kRoutines.end()) return BadInput("there is no routine '", routine, "'");
  return found->second({arguments, sizes, results});
}

}  // namespace whet::reference
