// Stands in for a worker, with a made-up cost that the analytic estimate knows only in part.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "compiler/schedule/space/space.h"
#include "proto/whet.pb.h"

namespace whet {

inline constexpr char kDense[] = R"(
  input X: f32[96, 256]
  const W: f32[384, 256]
  output Y[m, n]: f32[96, 384] = sum(k < 256, X[m, k] * W[n, k])
)";

double SyntheticCostUs(const Space& space, const Schedule& schedule);

// For the target x86-64-v4.
v1::JobSpec MakeJob(const std::string& graph, int64_t trials);

class FakeWorker {
 public:
  explicit FakeWorker(const std::string& name = "fake", const std::string& machine = "x86-64-v4",
                      int cores = 1);

  const v1::Worker& description() const { return description_; }
  double calibration_us() const { return 10 * slowdown; }
  v1::Results Measure(const v1::Lease& lease);
  double CostUs(const std::string& workload, const Sizes& sizes, const std::string& schedule);

  // Sees each honest measurement of a schedule, and may change it.
  std::function<void(const v1::Lease&, const std::string& schedule, v1::Measurement&)> tamper;
  // Scales every time, the calibration's too.
  double slowdown = 1;

 private:
  v1::Measurement MeasureModel(const v1::ModelRound& round, int model);

  v1::Worker description_;
  std::map<std::pair<std::string, Sizes>, Space> spaces_;
};

}  // namespace whet
