// Learns where the analytic estimate is wrong on one target.
//
// It predicts log(cost / estimate) with boosted trees. Each workload's mean is taken out first:
// search compares schedules of one workload only, and what is left carries over to workloads that
// have no trials yet. Training runs on the calling thread, and only when the data has grown by a
// fixed share, so all of it together costs a few times the last.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

namespace whet {

class CostModel {
 public:
  using Features = std::vector<float>;  // Always of one length.

  struct Example {
    Features features;
    double cost = 0;  // This and `estimate` may have any units that are the same within a group.
    double estimate = 0;
  };

  // Sets one example, replacing any with the same group and id. A large group loses its lowest ids.
  void Set(int64_t group, int id, Example example);
  void ForgetGroup(int64_t group);

  // One number for each row; 0 while there is too little to learn from.
  std::vector<float> Predict(const std::vector<Features>& rows);

 private:
  struct FreeBooster {
    void operator()(void* booster) const;
  };
  struct Group {
    std::map<int, Example> examples;
    int64_t last_change = 0;
  };

  int64_t CountExamples() const;
  void DropOldGroups();
  void Train();

  std::map<int64_t, Group> groups_;
  int64_t changes_ = 0;
  int64_t changes_at_training_ = 0;
  std::unique_ptr<void, FreeBooster> booster_;
};

}  // namespace whet
