#pragma once

#include "absl/status/status.h"

namespace whet {

// Permanently restricts this process and any that it starts: it can open no socket and reach into
// no other process, leaves no core file, and is the first that the kernel ends when memory runs
// out. Descriptors that are open already stay usable. Threads that exist already are restricted
// only if `has_threads`.
absl::Status EnterSandbox(bool has_threads);

}  // namespace whet
