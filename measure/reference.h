// The rule by which a kernel's output is right.
//
// Integers and bools must equal the reference. A float must be NaN or infinite where the reference
// is, and otherwise within
//
//   tolerance * (|reference| + the typical size of the output's elements)
//
//   tolerance = growth * (128 + 8 * sqrt(terms)) * epsilon(f32 or f64)  +  2 * epsilon(f16)
//
// `terms` adds up the lengths of the program's float reductions, whose order is free. `growth` is
// the implementation's (Space::ErrorGrowth). The epsilon is f64's only if no value in the program
// is narrower, and the last term counts only if one is f16. With 4096 terms the tolerance is 8e-5,
// while one term left out is an error of 2e-2.
//
// Two allowances cover what rounding alone can do:
// - Where floats are converted to integers, as in a quantised layer, up to one integer in a
//   thousand may be one step off.
// - An element may be as far off as the reference itself moves when the float operands are changed
//   by the tolerance. This admits cancellation, and a value that falls either side of a threshold.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "compiler/ir/array.h"
#include "compiler/ir/program.h"
#include "measure/test_data.h"

namespace whet {

// The 90th percentile of the non-zero sizes in a sample, which neither a ReLU's zeros nor a mask's
// few huge values can sway. 0 if there are none.
double TypicalSize(const Array& array);

// Not thread-safe.
class Reference {
 public:
  // Requires a program without symbols, and data made for it.
  Reference(Program program, TestData data);

  const TestData& data() const { return data_; }

  // Compares every element, and describes the first that is wrong. `outputs` are shaped like
  // data().outputs. The first doubtful element costs several more evaluations of the program.
  absl::Status Check(const Arrays& outputs, double growth);

 private:
  // The offset of the first element that breaks the rule, or -1.
  int64_t FirstWrong(const std::string& name, const Array& got, double growth) const;
  void MeasureSensitivity();

  Program program_;
  TestData data_;
  double tolerance_ = 0;       // For a growth of 1.
  double half_tolerance_ = 0;  // The term for f16.
  bool quantises_ = false;
  std::map<std::string, double> typical_;
  // By output: how far each element moves with the operands. Empty until it is needed.
  std::map<std::string, std::vector<float>> sensitivity_;
};

}  // namespace whet
