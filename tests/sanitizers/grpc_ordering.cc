// Shows ThreadSanitizer the order that Abseil's mutexes impose, in gRPC and in Whet.
//
// The system's gRPC and Abseil are not instrumented, and lock by atomics and futexes. Unaided, the
// sanitizer would see no order between a handler and the shutdown that waited for it, and the only
// cure would be to suppress every report with gRPC on its stack, which is every handler's. These
// definitions take the place of the libraries' own, call them, and report what they guarantee.

#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>

#include "absl/synchronization/mutex.h"

namespace {

// The library's own version of the function that calls this.
template <typename Signature>
[[gnu::noinline]] Signature* Original() {
  Dl_info caller{};
  dladdr(__builtin_return_address(0), &caller);
  return reinterpret_cast<Signature*>(dlsym(RTLD_NEXT, caller.dli_sname));
}

// While a condition variable is waited for, its mutex is free.
class Unlocked {
 public:
  explicit Unlocked(absl::Mutex* mutex) : mutex_(mutex) { __tsan_release(mutex_); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { __tsan_acquire(mutex_); }

 private:
  absl::Mutex* mutex_;
};

}  // namespace

void absl::Mutex::Lock() {
  static const auto original = Original<void(Mutex*)>();
  original(this);
  __tsan_acquire(this);
}

bool absl::Mutex::TryLock() {
  static const auto original = Original<bool(Mutex*)>();
  const bool locked = original(this);
  if (locked) __tsan_acquire(this);
  return locked;
}

void absl::Mutex::Unlock() {
  static const auto original = Original<void(Mutex*)>();
  __tsan_release(this);
  original(this);
}

void absl::CondVar::Wait(Mutex* mu) {
  static const auto original = Original<void(CondVar*, Mutex*)>();
  const Unlocked unlocked(mu);
  original(this, mu);
}

bool absl::CondVar::WaitWithTimeout(Mutex* mu, Duration timeout) {
  static const auto original = Original<bool(CondVar*, Mutex*, Duration)>();
  const Unlocked unlocked(mu);
  return original(this, mu, timeout);
}

bool absl::CondVar::WaitWithDeadline(Mutex* mu, Time deadline) {
  static const auto original = Original<bool(CondVar*, Mutex*, Time)>();
  const Unlocked unlocked(mu);
  return original(this, mu, deadline);
}
