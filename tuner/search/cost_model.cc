#include "tuner/search/cost_model.h"

#include <xgboost/c_api.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "proto/status.h"

namespace whet {
namespace {

constexpr int kTrees = 32;
constexpr int64_t kFewestNewExamples = 16;
constexpr int64_t kMostExamples = 6000;
constexpr size_t kMostExamplesInGroup = 1500;

// Our arguments are always valid, so a failure is our bug.
void CheckXgboost(int result) { WHET_CHECK(result == 0, XGBGetLastError()); }

using Matrix = std::unique_ptr<void, decltype(&XGDMatrixFree)>;

void AppendRow(const CostModel::Features& row, std::vector<float>& values) {
  for (const float value : row) {
    values.push_back(std::isfinite(value) ? value : std::numeric_limits<float>::quiet_NaN());
  }
}

Matrix MakeMatrix(const std::vector<float>& values, size_t rows) {
  DMatrixHandle matrix = nullptr;
  CheckXgboost(XGDMatrixCreateFromMat_omp(values.data(), rows, values.size() / rows,
                                          std::numeric_limits<float>::quiet_NaN(), &matrix,
                                          /*nthread=*/1));
  return {matrix, XGDMatrixFree};
}

struct TrainingSet {
  std::vector<float> values;
  std::vector<float> labels;
  std::vector<float> weights;

  // Being right about the fast schedules matters most, so they weigh most.
  void AddGroup(const std::map<int, CostModel::Example>& examples) {
    double lowest = std::numeric_limits<double>::infinity();
    for (const auto& [id, example] : examples) lowest = std::min(lowest, example.cost);
    const size_t first = labels.size();
    double sum = 0;
    double total_weight = 0;
    for (const auto& [id, example] : examples) {
      AppendRow(example.features, values);
      labels.push_back(static_cast<float>(std::log(example.cost / example.estimate)));
      weights.push_back(static_cast<float>(lowest / example.cost));
      sum += labels.back() * weights.back();
      total_weight += weights.back();
    }
    for (size_t i = first; i < labels.size(); ++i) {
      labels[i] -= static_cast<float>(sum / total_weight);
    }
  }
};

}  // namespace

void CostModel::FreeBooster::operator()(void* booster) const { XGBoosterFree(booster); }

void CostModel::Set(int64_t group, int id, Example example) {
  if (!std::isfinite(std::log(example.cost / example.estimate))) return;
  Group& changed = groups_[group];
  if (changed.examples.insert_or_assign(id, std::move(example)).second) ++changes_;
  changed.last_change = changes_;
  if (changed.examples.size() > kMostExamplesInGroup) {
    changed.examples.erase(changed.examples.begin());
  }
}

void CostModel::ForgetGroup(int64_t group) { groups_.erase(group); }

int64_t CostModel::CountExamples() const {
  int64_t count = 0;
  for (const auto& [id, group] : groups_) count += std::ssize(group.examples);
  return count;
}

void CostModel::DropOldGroups() {
  while (groups_.size() > 1 && CountExamples() > kMostExamples) {
    groups_.erase(std::ranges::min_element(
        groups_, {}, [](const auto& entry) { return entry.second.last_change; }));
  }
}

void CostModel::Train() {
  changes_at_training_ = changes_;
  DropOldGroups();
  TrainingSet set;
  for (const auto& [id, group] : groups_) {
    if (group.examples.size() > 1) set.AddGroup(group.examples);
  }
  if (set.labels.empty()) return;

  const Matrix matrix = MakeMatrix(set.values, set.labels.size());
  CheckXgboost(XGDMatrixSetFloatInfo(matrix.get(), "label", set.labels.data(), set.labels.size()));
  CheckXgboost(
      XGDMatrixSetFloatInfo(matrix.get(), "weight", set.weights.data(), set.weights.size()));
  DMatrixHandle handle = matrix.get();
  BoosterHandle booster = nullptr;
  CheckXgboost(XGBoosterCreate(&handle, 1, &booster));
  booster_.reset(booster);
  static constexpr std::pair<const char*, const char*> kParameters[] = {
      {"nthread", "1"},  {"verbosity", "0"}, {"tree_method", "hist"},
      {"max_bin", "32"}, {"max_depth", "5"}, {"min_child_weight", "1.5"},
      {"eta", "0.2"},    {"base_score", "0"}};
  for (const auto& [name, value] : kParameters) {
    CheckXgboost(XGBoosterSetParam(booster, name, value));
  }
  for (int tree = 0; tree < kTrees; ++tree) {
    CheckXgboost(XGBoosterUpdateOneIter(booster, tree, handle));
  }
}

std::vector<float> CostModel::Predict(const std::vector<Features>& rows) {
  if (changes_ - changes_at_training_ >= std::max(kFewestNewExamples, CountExamples() / 10))
    Train();
  std::vector<float> predictions(rows.size());
  if (booster_ == nullptr || rows.empty()) return predictions;

  std::vector<float> values;
  for (const Features& row : rows) AppendRow(row, values);
  const Matrix matrix = MakeMatrix(values, rows.size());
  bst_ulong count = 0;
  const float* results = nullptr;
  CheckXgboost(XGBoosterPredict(booster_.get(), matrix.get(), /*option_mask=*/0, /*ntree_limit=*/0,
                                /*training=*/0, &count, &results));
  WHET_CHECK(count == rows.size());
  predictions.assign(results, results + count);
  return predictions;
}

}  // namespace whet
