// A transposed convolution as ordinary ones.
//
// Outputs whose positions are equal modulo the strides, a phase, meet the same taps of the kernel.
// So each phase is an ordinary convolution with a smaller kernel, and none multiplies by the zeros
// between the inputs. Phases that read the same inputs share one convolution, as its filters. That
// is all of them if the kernel is a multiple of the stride. Filling a kernel up with zeros to make
// it so would waste work, and turn an infinity in the input into NaN.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "compiler/onnx/operators/window.h"

namespace whet::importer {

// Each Shape has an element for each spatial axis.
struct Phases {
  Shape first;  // The phases are `count` neighbours from this one on.
  Shape count;
  Shape first_tap;  // Of the first phase. Each further phase starts one tap later.
  Shape tap_step;
  Window window;  // Of their convolution, whose kernel has the taps in reverse.
};

// In `transposed`, `before` is what is cut from the start of the full result. A phase that meets no
// tap is in none of the groups.
absl::StatusOr<std::vector<Phases>> GroupPhases(const Window& transposed);

}  // namespace whet::importer
