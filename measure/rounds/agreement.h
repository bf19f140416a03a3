// The rule by which two models compute the same.
//
// Each of their kernels has been checked alone, so this looks for faults in how they are put
// together. The distance between two outputs is the root mean square, over their elements, of
//
//   min(1, |a - b| / (|a| + the TypicalSize of a's output))
//
// Up to 1e-3 they agree. A deep or a quantised network can magnify rounding beyond any fixed bound,
// so they also agree up to four times as far as the first model's own outputs move when every
// tensor in it is given the error that a right kernel may have. The same elements must be finite,
// unless that error changes which are.
#pragma once

#include <map>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "measure/rounds/model_loader.h"

namespace whet {

class Agreement {
 public:
  // `first` has run, and must outlive this.
  explicit Agreement(LoadedModel& first);

  // The first doubtful output costs a few more runs of the first model.
  absl::Status Check(const Arrays& outputs);

 private:
  void MeasureDrift();

  LoadedModel& first_;
  Arrays expected_;
  std::map<std::string, double> drift_;  // By output. Empty until it is needed.
  std::set<std::string> unstable_;       // Outputs in which the drift changes what is finite.
};

}  // namespace whet
