#include "measure/reference.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "compiler/ir/evaluate.h"
#include "proto/status.h"

namespace whet {
namespace {

// The common case, in a loop that vectorises.
bool AllClose(std::span<const float> got, std::span<const float> want, float tolerance,
              float typical) {
  int far = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    const float excess = std::abs(got[i] - want[i]) - tolerance * (std::abs(want[i]) + typical);
    far |= excess <= 0 ? 0 : 1;
  }
  return far == 0;
}

// Multiplies each float by 1 + amount * (a number between -1 and 1 that depends on `seed`).
Arrays Jitter(const Arrays& operands, double amount, int seed) {
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<double> noise(-1, 1);
  Arrays result = operands;
  for (auto& [name, array] : result) {
    if (!IsFloat(array.type())) continue;
    Array moved(array.type(), array.shape());
    for (int64_t i = 0; i < array.size(); ++i) {
      moved.SetReal(i, array.GetReal(i) * (1 + amount * noise(random)));
    }
    array = moved;
  }
  return result;
}

std::string DescribeElement(const std::string& name, const Array& got, const Array& want,
                            int64_t offset) {
  std::vector<int64_t> position = want.shape();
  int64_t rest = offset;
  for (size_t axis = position.size(); axis-- > 0;) {
    position[axis] = rest % want.shape()[axis];
    rest /= want.shape()[axis];
  }
  return absl::StrFormat("%s[%s] is %.10g, not %.10g", name, absl::StrJoin(position, ", "),
                         got.GetReal(offset), want.GetReal(offset));
}

}  // namespace

double TypicalSize(const Array& array) {
  std::vector<double> sizes;
  for (int64_t i = 0; i < array.size(); i += (array.size() / 4096) | 1) {
    const double size = std::abs(array.GetReal(i));
    if (size > 0 && size < 1e30) sizes.push_back(size);
  }
  if (sizes.empty()) return 0;
  const auto percentile = sizes.begin() + (std::ssize(sizes) - 1) * 9 / 10;
  std::ranges::nth_element(sizes, percentile);
  return *percentile;
}

Reference::Reference(Program program, TestData data)
    : program_(std::move(program)), data_(std::move(data)) {
  double terms = 0;
  std::set<Type> types;
  for (const Stage& stage : program_.stages) {
    Visit(stage.body, [&](const Expr& expr) {
      types.insert(expr->type);
      if (IsReduction(expr->op) && IsFloat(expr->type)) terms += TermCount(expr);
      quantises_ |=
          expr->op == Op::kCast && IsInteger(expr->type) && IsFloat(expr->operands[0]->type);
    });
  }
  const bool has_half = types.contains(Type::kF16);
  const double epsilon = has_half || types.contains(Type::kF32) ? 0x1p-23 : 0x1p-52;
  tolerance_ = (128 + 8 * std::sqrt(terms)) * epsilon;
  half_tolerance_ = has_half ? 2 * 0x1p-10 : 0;
  for (const auto& [name, array] : data_.outputs) typical_[name] = TypicalSize(array);
}

absl::Status Reference::Check(const Arrays& outputs, double growth) {
  for (const auto& [name, want] : data_.outputs) {
    const Array& got = outputs.at(name);
    int64_t wrong = FirstWrong(name, got, growth);
    if (wrong >= 0 && sensitivity_.empty()) {
      MeasureSensitivity();
      wrong = FirstWrong(name, got, growth);
    }
    if (wrong >= 0) return absl::DataLossError(DescribeElement(name, got, want, wrong));
  }
  return absl::OkStatus();
}

int64_t Reference::FirstWrong(const std::string& name, const Array& got, double growth) const {
  const Array& want = data_.outputs.at(name);
  if (want.size() == 0 || std::memcmp(got.data(), want.data(), want.byte_size()) == 0) return -1;
  const double tolerance = growth * tolerance_ + half_tolerance_;
  const double typical = typical_.at(name);
  if (want.type() == Type::kF32 &&
      AllClose(got.elements<const float>(), want.elements<const float>(),
               static_cast<float>(tolerance), static_cast<float>(typical))) {
    return -1;
  }

  const float* sensitivity = sensitivity_.empty() ? nullptr : sensitivity_.at(name).data();
  int64_t steps_left = quantises_ && IsInteger(want.type()) ? (want.size() + 500) / 1000 : 0;
  for (int64_t i = 0; i < want.size(); ++i) {
    const double a = got.GetReal(i);
    const double b = want.GetReal(i);
    const double leeway = sensitivity == nullptr ? 0 : growth * sensitivity[i];
    if (IsFloat(want.type())) {
      if (a == b || (std::isnan(a) && std::isnan(b))) continue;
      if (std::isfinite(b) && std::abs(a - b) <= tolerance * (std::abs(b) + typical) + leeway) {
        continue;
      }
    } else {
      if (got.GetInteger(i) == want.GetInteger(i)) continue;
      if (leeway > 0 && std::abs(a - b) <= leeway) continue;
      if (std::abs(a - b) == 1 && steps_left-- > 0) continue;
    }
    return i;
  }
  return -1;
}

void Reference::MeasureSensitivity() {
  for (const auto& [name, want] : data_.outputs) sensitivity_[name].resize(want.size());
  const double amount = tolerance_ + half_tolerance_;
  // Each change is also made in reverse, so that a threshold is met from whichever side it is on.
  for (const auto& [seed, sign] : {std::pair(1, 1), {1, -1}, {2, 1}, {2, -1}}) {
    const absl::StatusOr<Arrays> moved =
        Evaluate(program_, Jitter(data_.operands, sign * amount, seed));
    if (!moved.ok()) continue;
    for (const auto& [name, array] : *moved) {
      const Array& want = data_.outputs.at(name);
      std::vector<float>& furthest = sensitivity_[name];
      for (int64_t i = 0; i < want.size(); ++i) {
        const auto distance = static_cast<float>(std::abs(array.GetReal(i) - want.GetReal(i)));
        if (std::isfinite(distance)) furthest[i] = std::max(furthest[i], distance);
      }
    }
  }
}

}  // namespace whet
