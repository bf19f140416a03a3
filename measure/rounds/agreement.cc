#include "measure/rounds/agreement.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "absl/strings/str_format.h"
#include "measure/judge/test_data.h"

namespace whet {
namespace {

constexpr double kCloseDistance = 1e-3;
constexpr double kDriftMargin = 4;
constexpr int kShakenRuns = 3;

// What rounding may do to a long sum, relative to its usual size.
constexpr double kFloatShake = 2e-4;
constexpr double kHalfShake = 2e-3;
constexpr uint32_t kBytesPerShakenByte = 1000;

double DistanceBetween(const Array& expected, const Array& got) {
  if (std::memcmp(expected.data(), got.data(), expected.byte_size()) == 0) return 0;
  const double typical = TypicalSize(expected);
  double sum = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double a = expected.GetReal(i);
    const double b = got.GetReal(i);
    if (a == b || (std::isnan(a) && std::isnan(b))) continue;
    const double error = std::abs(a - b) / (std::abs(a) + typical);
    sum += error < 1 ? error * error : 1;
  }
  return std::sqrt(sum / static_cast<double>(expected.size()));
}

bool AreFiniteAlike(const Array& expected, const Array& got) {
  for (int64_t i = 0; i < expected.size(); ++i) {
    if (std::isfinite(expected.GetReal(i)) != std::isfinite(got.GetReal(i))) return false;
  }
  return true;
}

// Moves values towards 0, so that none overflows. Wider integers are positions and exact sums.
void Shake(const ModelTensor& tensor, std::byte* place, std::minstd_rand& random) {
  const bool is_quantised = IsInteger(tensor.type) && ByteSize(tensor.type) == 1;
  if (!is_quantised && !IsFloat(tensor.type)) return;
  const bool strided = tensor.part && tensor.part->row_stride() != 0;
  const int64_t row = strided ? tensor.part->row() : tensor.elements;
  const int64_t row_stride = strided ? tensor.part->row_stride() : row;
  const double most = tensor.type == Type::kF16 ? kHalfShake : kFloatShake;
  for (int64_t r = 0; r * row < tensor.elements; ++r) {
    Array values = ArrayAt(place + r * row_stride * ByteSize(tensor.type), tensor.type, {row});
    for (int64_t i = 0; i < row; ++i) {
      const double value = values.GetReal(i);
      if (!is_quantised) {
        const double fraction = static_cast<double>(random()) / std::minstd_rand::max();
        values.SetReal(i, value * (1 - most * fraction));
      } else if (value != 0 && random() % kBytesPerShakenByte == 0) {
        values.SetReal(i, value - std::copysign(1, value));
      }
    }
  }
}

}  // namespace

Agreement::Agreement(LoadedModel& first) : first_(first) {
  for (const auto& [name, output] : first.outputs) {
    const Array copy(output.type(), output.shape());
    std::copy_n(output.data(), output.byte_size(), copy.data());
    expected_.emplace(name, copy);
  }
}

absl::Status Agreement::Check(const Arrays& outputs) {
  for (const auto& [name, expected] : expected_) {
    const double distance = DistanceBetween(expected, outputs.at(name));
    const bool finite_alike = distance == 0 || AreFiniteAlike(expected, outputs.at(name));
    if (distance <= kCloseDistance && finite_alike) continue;
    if (drift_.empty()) MeasureDrift();
    if (!finite_alike && !on_the_edge_.contains(name)) {
      return absl::DataLossError(
          absl::StrFormat("'%s' differs from the first model's in which values are finite", name));
    }
    const double allowed = std::max(kCloseDistance, kDriftMargin * drift_.at(name));
    if (distance <= allowed) continue;
    return absl::DataLossError(absl::StrFormat(
        "'%s' differs from the first model's by %.2g, and rounding explains only %.2g", name,
        distance, allowed));
  }
  return absl::OkStatus();
}

void Agreement::MeasureDrift() {
  const ModelSteps& model = *first_.source;
  std::minstd_rand random(1);
  const auto shake_outputs = [&](size_t s) {
    const ModelStep& step = model.steps[s];
    for (const std::string& output : step.workload->sized.outputs) {
      const std::string& name = step.tensors.at(output);
      Shake(model.tensors.at(name), first_.places.at(name), random);
    }
  };
  for (int run = 0; run < kShakenRuns; ++run) {
    // A lookup that has been shaken out of its range leaves the outputs as they were.
    first_.Run(shake_outputs).IgnoreError();
    for (const auto& [name, expected] : expected_) {
      drift_[name] = std::max(drift_[name], DistanceBetween(expected, first_.outputs.at(name)));
      if (!AreFiniteAlike(expected, first_.outputs.at(name))) on_the_edge_.insert(name);
    }
  }
}

}  // namespace whet
