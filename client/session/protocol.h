// What a session and the `whet` that it starts agree on, besides the commands themselves.
#pragma once

namespace whet::session {

// Set in the child's environment. The child then ends with the thread that started it, and writes
// its exit status as one byte to a pipe, since a host that ignores SIGCHLD cannot wait for it.
inline constexpr char kHostedVariable[] = "WHET_INTERNAL_HOSTED";
inline constexpr int kStatusDescriptor = 3;

}  // namespace whet::session
