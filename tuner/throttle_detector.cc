#include "tuner/throttle_detector.h"

#include "proto/median.h"
#include "tuner/jobs/point_samples.h"

namespace whet {
namespace {

constexpr size_t kCalibrationsKept = 64;
// Busy neighbours on a shared host cost up to about 1.4 times.
constexpr double kThrottledSlowdown = 1.6;
constexpr double kRecoveredSlowdown = 1.3;
constexpr int kSlowRoundsOfThrottling = 4;

double BaselineOf(const std::deque<double>& calibrations_us) {
  return Median({calibrations_us.begin(), calibrations_us.end()});
}

}  // namespace

double ThrottleDetector::NoteRound(int threads, double calibration_us) {
  if (!IsTime(calibration_us)) return 1;
  std::deque<double>& latest = calibrations_us_[threads];
  latest.push_back(calibration_us);
  if (latest.size() > kCalibrationsKept) latest.pop_front();
  slowdown_ = calibration_us / BaselineOf(latest);
  slow_rounds_ = slowdown_ >= kThrottledSlowdown ? slow_rounds_ + 1 : 0;
  if (slowdown_ <= kRecoveredSlowdown) slowdown_accepted_ = false;
  return slowdown_;
}

void ThrottleDetector::NoteIdle(double calibration_us) {
  if (!IsTime(calibration_us)) return;
  std::deque<double>& latest = calibrations_us_[1];
  if (throttled()) {
    if (!latest.empty() && calibration_us <= kRecoveredSlowdown * BaselineOf(latest))
      slow_rounds_ = 0;
  } else if (latest.empty()) {
    // A worker whose rounds all use several cores would otherwise have no baseline for one core.
    latest.push_back(calibration_us);
  }
}

bool ThrottleDetector::throttled() const {
  return slow_rounds_ >= kSlowRoundsOfThrottling && !slowdown_accepted_;
}

}  // namespace whet
