// Detects that a worker is throttled, from its calibration: a fixed piece of arithmetic that it
// times in every round.
//
// A shared machine is often slow for a moment, and interleaved timing copes with that. So only
// several slow rounds in a row count. A slowdown that lasts becomes the new baseline.
#pragma once

#include <deque>
#include <map>

namespace whet {

class ThrottleDetector {
 public:
  // Notes a round's calibration, and returns how many times as long as usual it took; 1 if unknown.
  double NoteRound(int threads, double calibration_us);
  // Notes a calibration on one core, taken between rounds. A good one ends the throttling.
  void NoteIdle(double calibration_us);

  bool throttled() const;
  // Of the latest round.
  double slowdown() const { return slowdown_; }
  // Ends the throttling, and reports none again until a round has run at the usual speed.
  void AcceptSlowdown() { slowdown_accepted_ = true; }

 private:
  std::map<int, std::deque<double>> calibrations_us_;  // The latest, by thread count.
  double slowdown_ = 1;
  int slow_rounds_ = 0;  // In a row.
  bool slowdown_accepted_ = false;
};

}  // namespace whet
