// What one workload's own trials say about the cost model's error there, and how sure they are.
//
// Ranking by predicted cost alone spends most trials on small changes that the cost model predicts
// well, which teach nothing and gain nothing. The large gains are where it is wrong. So its error
// is modelled as a Gaussian process: a sum over stages, each weighted by its share of the time, in
// which similar stage schedules have similar errors. That also averages out lucky timings.
//
// Adding n observations takes n^3 steps and a posterior n^2, so keep n near a hundred.
#pragma once

#include <string>
#include <vector>

#include "compiler/schedule/schedule.h"

namespace whet {

class LocalModel {
 public:
  // The distribution of the error at one schedule, in logarithms of cost, under one LocalModel.
  class Posterior {
   public:
    Posterior(const Schedule& schedule, const std::vector<double>& stage_shares);

    double error() const { return error_; }
    double deviation() const;

   private:
    friend class LocalModel;
    struct Stage {
      double share;
      int vector_axis;
      std::vector<float> position;
    };
    double Covariance(const Posterior& other) const;

    std::string implementation_;
    std::vector<Stage> stages_;
    // Covariances with the observations seen so far, times the inverse of their Cholesky factor.
    std::vector<double> whitened_;
    double error_ = 0;
    double variance_ = 0;
  };

  // Conditions `posterior` on the observations that were added since its last update.
  void Update(Posterior& posterior) const;
  void Add(Posterior posterior, double error);

 private:
  struct Observation {
    Posterior posterior;  // Its `whitened_` is its row of the Cholesky factor.
    double diagonal;
    double whitened_error;
  };
  std::vector<Observation> observations_;
};

// How far a normal variable is expected to fall below `best`, counting 0 where it does not.
double ExpectedImprovement(double best, double mean, double deviation);

}  // namespace whet
