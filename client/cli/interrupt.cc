#include "client/cli/interrupt.h"

#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <ctime>

namespace whet {
namespace {

// One request may arrive twice, as `timeout` signals both a process and its group.
constexpr int64_t kDuplicateSignalMs = 200;

std::atomic<int64_t> first_signal_ms;
sem_t signal_arrived;
std::atomic<int> signal_number;

void HandleSignalsWith(void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  // Under nohup, a closed terminal is to be ignored.
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
}

// Process 1, as in a container, gets no signal that it has no handler for, not even from itself.
void EndBySignal(int number) {
  if (getpid() == 1) _exit(128 + number);
  HandleSignalsWith(SIG_DFL);
  raise(number);
}

void OnSignal(int number) {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const int64_t now_ms = now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
  if (int64_t first_ms = 0; first_signal_ms.compare_exchange_strong(first_ms, now_ms)) {
    signal_number = number;
    sem_post(&signal_arrived);
  } else if (now_ms - first_ms > kDuplicateSignalMs) {
    EndBySignal(number);
  }
}

}  // namespace

void LetSignalsEndProcessOne() {
  if (getpid() == 1) HandleSignalsWith(EndBySignal);
}

Interrupt::Interrupt() {
  sem_init(&signal_arrived, 0, 0);
  signal_number = 0;
  first_signal_ms = 0;
  HandleSignalsWith(OnSignal);
  listener_ = std::jthread([this] {
    while (sem_wait(&signal_arrived) != 0) {
    }
    if (signal_number != 0) source_.request_stop();
  });
}

Interrupt::~Interrupt() {
  if (signal_number == 0) HandleSignalsWith(EndBySignal);
  sem_post(&signal_arrived);
}

bool Interrupt::ByUser() { return signal_number == SIGINT; }

void Interrupt::EndProcess() { EndBySignal(signal_number); }

}  // namespace whet
