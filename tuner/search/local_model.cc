#include "tuner/search/local_model.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

#include "proto/status.h"

namespace whet {
namespace {

// Standard deviations of the parts of the error: that all schedules share, that those of one
// implementation share, of one stage, and of one timing.
constexpr double kCommonDeviation = 1;
constexpr double kImplementationDeviation = 0.15;
constexpr double kStageDeviation = 0.2;
constexpr double kTimingDeviation = 0.035;

// Two stage schedules a distance d apart, summed over coordinates, have errors correlated by e^-d.
std::vector<float> Position(const StageSchedule& stage) {
  std::vector<float> position;
  const auto add = [&](double weight, double value) {
    position.push_back(static_cast<float>(weight * value));
  };
  // For a size where 0 means "all", and a change matters more the smaller the size.
  const auto smallness = [](int size) { return size > 0 ? 1 / std::sqrt(size) : 0; };
  const auto add_order = [&](double weight, const std::vector<int>& order) {
    for (int axis = 0; axis < std::ssize(order); ++axis) {
      add(weight, static_cast<double>(std::ranges::find(order, axis) - order.begin()));
    }
  };
  add(0.3, static_cast<int>(stage.placement));
  add(0.5, std::log2(stage.lanes));
  add(1.5, smallness(stage.block));
  add(0.05, std::log2(stage.unroll));
  add(0.12, stage.window);
  add(0.1, std::log2(1 + 2 * stage.prefetch));
  add(0.4, stage.pack ? 1 : 0);
  for (const int size : stage.registers) add(0.2, std::log2(size));
  for (const int size : stage.tile) add(0.3, smallness(size));
  add_order(0.02, stage.tile_order);
  add_order(0.04, stage.order);
  return position;
}

}  // namespace

LocalModel::Posterior::Posterior(const Schedule& schedule, const std::vector<double>& stage_shares)
    : implementation_(Cat(schedule.backend, " ", schedule.implementation)) {
  for (size_t i = 0; i < schedule.stages.size(); ++i) {
    stages_.push_back(
        {stage_shares[i], schedule.stages[i].vector_axis, Position(schedule.stages[i])});
  }
  variance_ = Covariance(*this);
}

double LocalModel::Posterior::deviation() const { return std::sqrt(std::max(variance_, 1e-12)); }

double LocalModel::Posterior::Covariance(const Posterior& other) const {
  constexpr double kCommon = kCommonDeviation * kCommonDeviation;
  if (implementation_ != other.implementation_) return kCommon;
  double stages = 0;
  for (size_t i = 0; i < stages_.size(); ++i) {
    const Stage& a = stages_[i];
    const Stage& b = other.stages_[i];
    if (a.vector_axis != b.vector_axis || a.position.size() != b.position.size()) continue;
    float distance = 0;
    for (size_t j = 0; j < a.position.size(); ++j) {
      distance += std::abs(a.position[j] - b.position[j]);
    }
    stages += a.share * b.share * std::exp(-distance);
  }
  return kCommon + kImplementationDeviation * kImplementationDeviation +
         kStageDeviation * kStageDeviation * stages;
}

void LocalModel::Update(Posterior& posterior) const {
  std::vector<double>& whitened = posterior.whitened_;
  while (whitened.size() < observations_.size()) {
    const Observation& next = observations_[whitened.size()];
    const double explained = std::transform_reduce(whitened.begin(), whitened.end(),
                                                   next.posterior.whitened_.begin(), 0.0);
    const double entry = (posterior.Covariance(next.posterior) - explained) / next.diagonal;
    whitened.push_back(entry);
    posterior.error_ += entry * next.whitened_error;
    posterior.variance_ -= entry * entry;
  }
}

void LocalModel::Add(Posterior posterior, double error) {
  Update(posterior);
  const double diagonal =
      std::sqrt(std::pow(posterior.deviation(), 2) + std::pow(kTimingDeviation, 2));
  const double whitened_error = (error - posterior.error_) / diagonal;
  observations_.push_back({std::move(posterior), diagonal, whitened_error});
}

double ExpectedImprovement(double best, double mean, double deviation) {
  const double z = (best - mean) / deviation;
  const double density = std::exp(-z * z / 2) * std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  return deviation * (z * std::erfc(-z / std::numbers::sqrt2) / 2 + density);
}

}  // namespace whet
