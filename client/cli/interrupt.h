// Turns SIGINT and SIGTERM into a request to stop.
#pragma once

#include <stop_token>
#include <thread>

namespace whet {

// Makes SIGINT, SIGTERM and SIGHUP end the program as a container's first process too, as they end
// any other. Its status is then 128 plus the signal's number.
void LetSignalsEndProcessOne();

// One at a time. A second signal ends the process at once.
class Interrupt {
 public:
  Interrupt();
  Interrupt(const Interrupt&) = delete;
  Interrupt& operator=(const Interrupt&) = delete;
  ~Interrupt();

  // Callbacks run on an ordinary thread, not in the signal handler.
  std::stop_token token() const { return source_.get_token(); }
  // Returns once a signal has come. Call it at most once.
  void Wait() { listener_.join(); }
  // Whether it was SIGINT that came.
  static bool ByUser();
  // Ends the process as the signal that came would have.
  static void EndProcess();

 private:
  std::stop_source source_;
  std::jthread listener_;
};

}  // namespace whet
