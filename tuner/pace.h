// How fast one worker runs, against how fast it usually does, by the fixed piece of arithmetic that
// it times in every round.
//
// A shared machine is often slow for a moment, and interleaved timing copes with that. So only a
// run of slow rounds counts as throttling. A slowness that lasts becomes the usual pace.
#pragma once

#include <deque>
#include <map>

namespace whet {

// Whether a worker's calibration is a time at all.
inline bool IsCalibration(double us) { return us > 1e-6 && us < 1e12; }

class Pace {
 public:
  // Notes a round's calibration, and returns how many times as long as usual it took; 1 if unknown.
  double NoteRound(int threads, double calibration_us);
  // Notes a calibration on one core, taken between rounds. A good one ends the throttling.
  void NoteIdle(double calibration_us);

  bool throttled() const;
  // Of the latest round.
  double slowdown() const { return slowdown_; }
  // Ends the throttling, and sees none again until the machine has had a round at its usual pace.
  void Tolerate() { tolerated_ = true; }

 private:
  std::map<int, std::deque<double>> calibrations_us_;  // The latest, by thread count.
  double slowdown_ = 1;
  int slow_rounds_ = 0;  // In a row.
  bool tolerated_ = false;
};

}  // namespace whet
