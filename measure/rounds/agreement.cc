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
constexpr int kPerturbedRuns = 3;

// What rounding may do to a long sum, relative to its usual size.
constexpr double kFloatError = 2e-4;
constexpr double kHalfError = 2e-3;
constexpr double kBfloatError = 1.6e-2;
constexpr uint32_t kBytesPerPerturbedByte = 1000;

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
void Perturb(const LoadedModel& model, const std::string& name, std::minstd_rand& random) {
  const ModelTensor& tensor = model.source->tensors.at(name);
  const bool is_quantised = IsInteger(tensor.type) && ByteSize(tensor.type) == 1;
  if (!is_quantised && !IsFloat(tensor.type)) return;
  const std::map<std::string, Part>& parts = model.source->partition.parts;
  const bool strided = parts.contains(name) && parts.at(name).row_stride != 0;
  const int64_t row = strided ? parts.at(name).row : tensor.elements;
  const int64_t row_stride = strided ? parts.at(name).row_stride : row;
  const double most = tensor.type == Type::kF16    ? kHalfError
                      : tensor.type == Type::kBF16 ? kBfloatError
                                                   : kFloatError;
  for (int64_t r = 0; r * row < tensor.elements; ++r) {
    Array values = model.Elements(name, r * row_stride, row);
    for (int64_t i = 0; i < row; ++i) {
      const double value = values.GetReal(i);
      if (!is_quantised) {
        const double fraction = static_cast<double>(random()) / std::minstd_rand::max();
        values.SetReal(i, value * (1 - most * fraction));
      } else if (value != 0 && random() % kBytesPerPerturbedByte == 0) {
        values.SetReal(i, value - std::copysign(1, value));
      }
    }
    model.Store(name, r * row_stride, values);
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
    if (!finite_alike && !unstable_.contains(name)) {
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
  const std::vector<ModelStep>& steps = first_.source->steps;
  std::minstd_rand random(1);
  const auto perturb_step_before = [&](size_t next) {
    if (next == 0) return absl::OkStatus();
    for (const std::string& output : steps[next - 1].workload->sized.outputs) {
      Perturb(first_, steps[next - 1].tensors.at(output), random);
    }
    return absl::OkStatus();
  };
  for (int run = 0; run < kPerturbedRuns; ++run) {
    // A lookup that has been perturbed out of its range leaves the outputs as they were.
    if (first_.session.RunWithHook(perturb_step_before).ok()) {
      perturb_step_before(steps.size()).IgnoreError();
    }
    for (const auto& [name, expected] : expected_) {
      drift_[name] = std::max(drift_[name], DistanceBetween(expected, first_.outputs.at(name)));
      if (!AreFiniteAlike(expected, first_.outputs.at(name))) unstable_.insert(name);
    }
  }
}

}  // namespace whet
