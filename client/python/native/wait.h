#pragma once

#include <functional>

#include "client/python/native/object.h"
#include "client/session/options.h"

namespace whet::python {

// Runs `work` without the GIL. What it tells its observer goes to the methods `note`, `progress`
// and `tick` of `listener`, and signal handlers run at each tick.
//
// An exception from any of those interrupts the work, and is thrown once that has ended. Only a
// KeyboardInterrupt is dropped, if `ctrl_c_ends_early` and the work then succeeds.
void Wait(PyObject* listener, bool ctrl_c_ends_early,
          const std::function<void(const session::Observer&)>& work);

}  // namespace whet::python
