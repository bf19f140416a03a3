// ONNX Runtime's interface, as a library that is not linked to the runtime sees it.
#pragma once

#include <cstdint>
#include <exception>

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include "client/session/error.h"

namespace whet::provider {

// The oldest runtime that the plug-in loads in, whichever headers it is built with. Nothing newer
// may be called.
inline constexpr uint32_t kApiVersion = 24;

inline constexpr char kName[] = "WhetExecutionProvider";

// Calls `body`, and turns what it throws into a status. Every function that the runtime calls and
// that can fail goes through this.
template <typename Body>
OrtStatus* Guard(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const session::Error& error) {
    const bool bad_input = error.kind() == session::Error::Kind::kBadInput;
    return Ort::GetApi().CreateStatus(bad_input ? ORT_INVALID_ARGUMENT : ORT_FAIL, error.what());
  } catch (const Ort::Exception& error) {
    return Ort::GetApi().CreateStatus(error.GetOrtErrorCode(), error.what());
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  } catch (...) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, "Whet met an unknown exception");
  }
}

}  // namespace whet::provider
