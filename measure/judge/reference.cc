#include "measure/judge/reference.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "compiler/ir/reference/error_bounds.h"
#include "compiler/ir/reference/evaluate.h"
#include "proto/status.h"

namespace whet {
namespace {

// The common case, in a loop that vectorises.
bool AllClose(std::span<const float> got, std::span<const float> want,
              std::span<const float> errors) {
  int far = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    const float a = got[i];
    const float b = want[i];
    const float error = errors[i];
    const int same = (a == b ? 1 : 0) | (std::isnan(a) && std::isnan(b) ? 1 : 0);
    far |= std::abs(a - b) <= error || std::isinf(error) ? 0 : 1 - same;
  }
  return far == 0;
}

bool IsWithin(const Array& got, const Array& want, int64_t offset, double error) {
  if (error == std::numeric_limits<double>::infinity()) return true;
  const double a = got.GetReal(offset);
  const double b = want.GetReal(offset);
  if (error > 0) return std::abs(a - b) <= error;
  if (!IsFloat(want.type())) return got.GetInteger(offset) == want.GetInteger(offset);
  return a == b || (std::isnan(a) && std::isnan(b));
}

std::string DescribeElement(const std::string& name, const Array& got, const Array& want,
                            int64_t offset, double error) {
  std::vector<int64_t> position = want.shape();
  int64_t rest = offset;
  for (size_t axis = position.size(); axis-- > 0;) {
    position[axis] = rest % want.shape()[axis];
    rest /= want.shape()[axis];
  }
  return absl::StrFormat(
      "%s[%s] is %.10g, not %s%.10g", name, absl::StrJoin(position, ", "), got.GetReal(offset),
      error > 0 ? absl::StrFormat("within %.2g of ", error) : "", want.GetReal(offset));
}

}  // namespace

absl::StatusOr<Reference> Reference::Make(Program program, Arrays operands) {
  Reference reference(std::move(program), std::move(operands));
  const auto is_float = [&](const std::string& name) {
    return IsFloat(reference.program_.FindStage(name)->tensor.type);
  };
  // Bounds double the cost, and integers are nearly always equal to the reference.
  if (std::ranges::any_of(reference.program_.outputs, is_float)) {
    WHET_RETURN_IF_ERROR(reference.Bound(1));
  } else {
    WHET_ASSIGN_OR_RETURN(reference.outputs_, Evaluate(reference.program_, reference.operands_));
  }
  return reference;
}

absl::Status Reference::Bound(double growth) {
  WHET_ASSIGN_OR_RETURN(BoundedOutputs bounded, EvaluateWithErrors(program_, operands_, growth));
  outputs_.merge(bounded.values);
  errors_.emplace(growth, std::move(bounded.errors));
  return absl::OkStatus();
}

const Array* Reference::ErrorsOf(const std::string& output, double growth) const {
  const auto errors = errors_.find(growth);
  if (errors == errors_.end()) return nullptr;
  const auto found = errors->second.find(output);
  return found == errors->second.end() ? nullptr : &found->second;
}

double Reference::FiniteShare() const {
  double worst = 1;
  for (const auto& [name, array] : outputs_) {
    const Array* errors = ErrorsOf(name, 1);
    double seen = 0;
    double finite = 0;
    for (int64_t i = 0; i < array.size(); i += (array.size() / 4096) | 1) {
      ++seen;
      finite += std::isfinite(array.GetReal(i) + (errors != nullptr ? errors->GetReal(i) : 0));
    }
    if (seen > 0) worst = std::min(worst, finite / seen);
  }
  return worst;
}

absl::Status Reference::Check(const Arrays& outputs, double growth) {
  // Most results pass with a growth of 1, which saves evaluating the bounds again.
  if (Compare(outputs, 1).ok()) return absl::OkStatus();
  if (!errors_.contains(growth)) WHET_RETURN_IF_ERROR(Bound(growth));
  return Compare(outputs, growth);
}

absl::Status Reference::Compare(const Arrays& outputs, double growth) const {
  for (const auto& [name, want] : outputs_) {
    if (want.size() == 0) continue;
    const Array& got = outputs.at(name);
    WHET_CHECK(got.type() == want.type() && got.size() == want.size(), "the output ", name);
    if (std::memcmp(got.data(), want.data(), want.byte_size()) == 0) continue;
    const Array* errors = ErrorsOf(name, growth);
    if (errors != nullptr && want.type() == Type::kF32 &&
        AllClose(got.elements<const float>(), want.elements<const float>(),
                 errors->elements<const float>())) {
      continue;
    }
    for (int64_t i = 0; i < want.size(); ++i) {
      const double error = errors != nullptr ? errors->GetReal(i) : 0;
      if (IsWithin(got, want, i, error)) continue;
      return absl::DataLossError(DescribeElement(name, got, want, i, error));
    }
  }
  return absl::OkStatus();
}

}  // namespace whet
