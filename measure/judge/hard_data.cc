#include "measure/judge/hard_data.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "absl/strings/str_join.h"
#include "measure/judge/impose_facts.h"
#include "measure/judge/test_data.h"

namespace whet {
namespace {

constexpr double kHugeFactor = 1e9;
// A common mark for missing data. A test on sums over many channels could miss one.
constexpr double kNoData = 9999;
constexpr double kLargestHalf = 65504;
// A workload with fewer operations and elements than this is evaluated in about a millisecond.
constexpr double kSmallWork = 1e5;

// Puts hazards into one array. A `free` one need not keep to a range of values.
class HazardWriter {
 public:
  HazardWriter(const Array& array, std::mt19937_64& random) : array_(array), random_(random) {}

  void Apply(Hazard hazard, bool free) {
    const bool real = free && IsFloat(array_.type());
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    if (hazard == Hazard::kFlat) Flatten(free);
    if (hazard == Hazard::kZeros && free) ScaleBands(0);
    if (hazard == Hazard::kFaint && real) ScaleBands(1 / kHugeFactor);
    if (hazard == Hazard::kWholeNumbers && real) {
      FillRandomly(array_, {-9.49, 9.49}, random_());
      for (int64_t i = 0; i < array_.size(); ++i) array_.SetReal(i, std::round(array_.GetReal(i)));
    }
    if (hazard == Hazard::kOutliers && real) {
      const double huge = array_.type() == Type::kF16 ? kLargestHalf : kHugeFactor;
      Scatter({huge, -huge, std::sqrt(huge)});
      Scatter({-kNoData, kNoData / 10, kNoData / 40});
    }
    if (hazard == Hazard::kNonFinite && real) Scatter({NAN, kInfinity, -kInfinity});
  }

 private:
  int64_t Below(int64_t bound) { return static_cast<int64_t>(random_() % bound); }
  // A hazard in a scalar or a short vector reaches every result, and would hide all the others.
  bool SkipsSmallArray() { return array_.size() < 8 && Below(4) > 0; }

  void Flatten(bool free) {
    const Type type = array_.type();
    double level = array_.GetReal(Below(array_.size()));
    if (free && ByteSize(type) == 1) {
      level = static_cast<double>(Below(2) == 0 ? LowestInteger(type) : HighestInteger(type));
    }
    for (int64_t i = 0; i < array_.size() / 2; ++i) array_.SetReal(i, level);
  }

  void ScaleBands(double factor) {
    if (SkipsSmallArray()) return;
    const auto scale = [&](int64_t first, int64_t count) {
      for (int64_t i = first; i < first + count; ++i) {
        array_.SetReal(i, factor == 0 ? 0 : factor * array_.GetReal(i));
      }
    };
    if (array_.size() == 1) scale(0, 1);
    int64_t stride = array_.size();
    for (const int64_t extent : array_.shape()) {
      stride /= extent;
      // Wide enough for a window, where the axis is. An edge that falls on that of a block of four
      // shows no leak, and at these widths both cannot.
      const int64_t width = std::min(extent / 2, 4 * (extent / 32 + Below(2)) + 3);
      const int64_t start = Below(extent - width + 1);
      for (int64_t row = 0; row < array_.size(); row += extent * stride) {
        scale(row + start * stride, width * stride);
      }
    }
  }

  void Scatter(const std::array<double, 3>& values) {
    if (SkipsSmallArray()) return;
    const int64_t first = Below(3);
    // A large array has room for more, in case a stride passes over some.
    const int64_t count =
        std::clamp<int64_t>(array_.size() / 16, 1, 3) + std::min<int64_t>(array_.size() >> 16, 9);
    for (int64_t i = 0; i < count; ++i) {
      array_.SetReal(Below(array_.size()), values[(first + i) % 3]);
    }
  }

  Array array_;
  std::mt19937_64& random_;
};

bool IsSmall(const Reference& ordinary) {
  double work = CountOperations(ordinary.program(), {}) / 8;
  for (const Arrays* arrays : {&ordinary.operands(), &ordinary.outputs()}) {
    for (const auto& [name, array] : *arrays) work += static_cast<double>(array.size());
  }
  return work < kSmallWork;
}

}  // namespace

Arrays WithHazards(const Reference& ordinary, std::span<const Hazard> hazards, Reach reach,
                   uint64_t seed) {
  const Demands demands = DemandsOf(ordinary.program(), Flavour::kMixedSigns);
  std::mt19937_64 random(seed);
  Arrays operands = ordinary.operands();
  for (const Operand& operand : ordinary.program().operands) {
    Array& array = operands.at(operand.tensor.name);
    if (array.size() == 0 || (operand.constant && reach == Reach::kInputs)) continue;
    const Array original = std::exchange(array, Array(array.type(), array.shape()));
    std::copy_n(original.data(), original.byte_size(), array.data());
    const bool free = !demands.at(operand.tensor.name).binding ||
                      (reach == Reach::kAllOperands && IsFloat(array.type()));
    for (const Hazard hazard : hazards) {
      if (operand.constant && hazard == Hazard::kNonFinite) continue;
      HazardWriter(array, random).Apply(hazard, free);
    }
    if (operand.exact_in) ImposeFacts(operand, array);
  }
  return operands;
}

std::string DescribeHazards(std::span<const Hazard> hazards) {
  static constexpr std::array<const char*, kHazards.size()> kNames = {
      "whole numbers", "flat planes", "faint regions",
      "zero regions",  "outliers",    "non-finite values"};
  return absl::StrJoin(hazards, ", ", [](std::string* text, Hazard hazard) {
    *text += kNames[static_cast<int>(hazard)];
  });
}

std::vector<HardCase> MakeHardCases(const Reference& ordinary) {
  std::vector<HardCase> cases;
  const auto add = [&](std::span<const Hazard> hazards) {
    absl::StatusOr<Reference> reference = Reference::Make(
        ordinary.program(), WithHazards(ordinary, hazards, Reach::kInputs, cases.size()));
    // It fails where the floats steer a lookup.
    if (reference.ok()) cases.push_back({DescribeHazards(hazards), *std::move(reference)});
  };
  if (std::ranges::none_of(ordinary.program().operands, [](const Operand& operand) {
        return !operand.constant && IsFloat(operand.tensor.type);
      })) {
    return cases;
  }
  if (IsSmall(ordinary)) {
    for (const Hazard& hazard : kHazards) add({&hazard, 1});
    return cases;
  }
  add(std::span(kHazards).subspan(1));
  if (cases.empty() || cases[0].reference.FiniteShare() < 0.25) {
    add(std::array{Hazard::kFlat, Hazard::kZeros});
  }
  return cases;
}

}  // namespace whet
