#pragma once

#include <string>

#include "client/provider/api.h"
#include "client/session/options.h"

namespace whet::provider {

// What one session of the runtime asks of Whet.
struct Settings {
  session::Options options;
  // The session fails if the runtime's CPU provider gets a node, so no piece is too small to take.
  bool take_all = false;
  // The name under which host.h finds the session. Empty unless Whet's Python package made it.
  std::string handle;
  // The runtime gives a fused node the values that the bodies of its If, Loop and Scan capture.
  bool passes_captures = false;
};

// Throws for an option that is unknown or malformed. `version` is the runtime's, such as "1.24.2".
Settings ReadSettings(const OrtSessionOptions* options, const std::string& version);

}  // namespace whet::provider
