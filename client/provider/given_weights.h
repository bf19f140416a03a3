// SessionOptions::AddInitializer replaces a weight only after the graph has been divided, so the
// graph that a plug-in sees still has the file's values. Whet must not compile those in.
#pragma once

#include <map>
#include <string>

#include "client/provider/api.h"

namespace whet::provider {

class GivenWeights {
 public:
  explicit GivenWeights(const OrtSessionOptions* options);

  // Whether the value is a weight that the session's options replace.
  bool Has(Ort::ConstValueInfo value);

 private:
  // The runtime does not list them, but refuses to add a name twice. So they are added to a copy.
  Ort::SessionOptions copy_{nullptr};
  Ort::Value placeholder_{nullptr};
  std::map<std::string, bool> answers_;
};

}  // namespace whet::provider
