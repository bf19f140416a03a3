#pragma once

#include <memory>
#include <string>

#include "client/provider/api.h"
#include "client/provider/given_weights.h"
#include "client/session/options.h"

namespace whet::provider {

// What one session of the runtime asks of Whet.
struct Settings {
  session::Options options;
  std::unique_ptr<GivenWeights> given_weights;
  // The session fails if the runtime's CPU provider gets a node, so no piece is too small to take.
  bool take_all = false;
  // The name under which host.h finds the session. Empty unless Whet's Python package made it.
  std::string handle;
  // The runtime gives a fused node the values that the bodies of its If, Loop and Scan capture.
  bool passes_captures = false;
  // The runtime numbers fused nodes from 0 in each answer that it gets, so only one may have any.
  bool fuses_once = false;
};

// Throws for an option that is unknown or malformed. `version` is the runtime's, such as "1.24.2".
Settings ReadSettings(const OrtSessionOptions* options, const std::string& version);

}  // namespace whet::provider
