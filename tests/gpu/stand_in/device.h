// A stand-in for NVIDIA's driver, cuBLASLt and cuDNN in one library, so that tests can run Whet's
// GPU code on any machine. It follows our reading of their documentation, and takes the least
// convenient behaviour that this allows:
//
// - Work waits on its stream until the stream is synchronised, copies included.
// - The host faults on a device address. The device faults on any address outside an allocation,
// and
//   every later call then fails.
// - New memory is NaN. The libraries round to TF32 unless told not to, and cuDNN's ReLU swallows
// NaN.
// - The driver does not start without a local socket, and nothing works in the child of a fork.
//
// The environment may set STAND_IN_GPUS (names with commas between), STAND_IN_BYTES and
// STAND_IN_CAPABILITY (90 by default). With STAND_IN_FAULTY_BLOCK, a launch with that many threads
// in a block faults, and with STAND_IN_SPOILS_CAPTURES=1 every capture fails.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

namespace stand_in {

// Thrown by work on the device.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

using Work = std::vector<std::function<void()>>;

struct Stream {
  Work pending;
  bool capturing = false;
  bool spoiled = false;  // Something was called that a capture does not allow.
  Work captured;
};

// Every entry point holds it.
std::mutex& DeviceMutex();

// The driver's error for a call that needs a current context, or 0.
int CheckContext();
// Returns the driver's error.
int Submit(void* stream, std::function<void()> work);
// For tests, which read them with StandInCount.
int64_t& Counter(const std::string& name);

// Where the host keeps these bytes of the device. Throws unless they lie in one allocation.
std::byte* Resolve(uint64_t address, size_t bytes);
inline float* Floats(const void* address, int64_t count) {
  return reinterpret_cast<float*>(
      Resolve(reinterpret_cast<uint64_t>(address), count * sizeof(float)));
}

float RoundToTf32(float value);

}  // namespace stand_in

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define STAND_IN_DECLARE(result, symbol, parameters) extern "C" result symbol parameters;
