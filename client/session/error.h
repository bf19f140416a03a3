// The code in this folder runs inside other people's programs: in Python, and in ONNX Runtime as a
// plug-in. So it uses no Abseil, protobuf or LLVM, starts `whet` as a child for all that needs
// them, and prints nothing. It reports failures by this exception, which its two hosts translate.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "compiler/runtime/interface.h"

namespace whet::session {

class Error : public std::runtime_error {
 public:
  enum class Kind : uint8_t {
    kBadInput,     // A file, an option or a tensor is wrong.
    kRefused,      // The model may be valid, but Whet cannot compile it.
    kFailed,       // The machine, the daemon or Whet itself is at fault.
    kInterrupted,  // Observer::interrupted returned true.
  };

  Error(Kind kind, const std::string& message, int32_t code = WHET_OK)
      : std::runtime_error(message), kind_(kind), code_(code) {}

  Kind kind() const { return kind_; }
  // What the compiled model returned, or WHET_OK if the failure lies elsewhere.
  int32_t code() const { return code_; }

 private:
  Kind kind_;
  int32_t code_;
};

}  // namespace whet::session
