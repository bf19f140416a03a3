#include "client/cli/interrupt.h"

#include <semaphore.h>

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <mutex>

namespace whet {
namespace {

sem_t signal_arrived;
std::atomic<int> signal_number;

void HandleSignalsWith(void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

void OnSignal(int number) {
  HandleSignalsWith(SIG_DFL);
  signal_number = number;
  sem_post(&signal_arrived);
}

}  // namespace

Interrupt::Interrupt() {
  sem_init(&signal_arrived, 0, 0);
  signal_number = 0;
  HandleSignalsWith(OnSignal);
  listener_ = std::thread([this] {
    while (sem_wait(&signal_arrived) != 0) {
    }
    if (signal_number != 0) source_.request_stop();
  });
}

Interrupt::~Interrupt() {
  HandleSignalsWith(SIG_DFL);
  sem_post(&signal_arrived);
  listener_.join();
}

void Interrupt::Wait() const {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait(lock, token(), [] { return false; });
}

bool Interrupt::ByUser() { return signal_number == SIGINT; }

}  // namespace whet
