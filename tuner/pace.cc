#include "tuner/pace.h"

#include "proto/median.h"

namespace whet {
namespace {

constexpr size_t kCalibrationsKept = 64;
// Busy neighbours on a shared host cost up to about 1.4 times.
constexpr double kThrottledSlowdown = 1.6;
constexpr double kRecoveredSlowdown = 1.3;
constexpr int kSlowRoundsOfThrottling = 4;

double UsualOf(const std::deque<double>& calibrations_us) {
  return Median({calibrations_us.begin(), calibrations_us.end()});
}

}  // namespace

double Pace::NoteRound(int threads, double calibration_us) {
  if (!IsCalibration(calibration_us)) return 1;
  std::deque<double>& latest = calibrations_us_[threads];
  latest.push_back(calibration_us);
  if (latest.size() > kCalibrationsKept) latest.pop_front();
  slowdown_ = calibration_us / UsualOf(latest);
  slow_rounds_ = slowdown_ >= kThrottledSlowdown ? slow_rounds_ + 1 : 0;
  if (slowdown_ <= kRecoveredSlowdown) tolerated_ = false;
  return slowdown_;
}

void Pace::NoteIdle(double calibration_us) {
  if (!IsCalibration(calibration_us)) return;
  std::deque<double>& latest = calibrations_us_[1];
  if (throttled()) {
    if (!latest.empty() && calibration_us <= kRecoveredSlowdown * UsualOf(latest)) slow_rounds_ = 0;
  } else if (latest.empty()) {
    // A worker that is only ever given several cores at once has nothing else to recover to.
    latest.push_back(calibration_us);
  }
}

bool Pace::throttled() const { return slow_rounds_ >= kSlowRoundsOfThrottling && !tolerated_; }

}  // namespace whet
