#pragma once

#include <cstdint>
#include <string>

namespace whet::session {

// An input or an output. It is the same in every library that a session runs.
struct TensorInfo {
  std::string name;
  int32_t type = 0;           // As in whet_tensor.
  bool sized_by_run = false;  // Of an output: its shape is known only after Call::Run.
};

}  // namespace whet::session
