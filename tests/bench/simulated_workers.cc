// Simulated workers for tests/bench/service.py. They talk to a real daemon as workers do, but their
// timings are made up, and a sleep stands for the measuring.
//
//   simulated_workers ADDRESS COUNT MILLISECONDS_PER_SCHEDULE
//
// They are x86-64-v4 machines with one core, and run until the daemon stops.
#include <cstdio>
#include <mutex>
#include <random>
#include <thread>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "proto/rpc.h"
#include "proto/status.h"
#include "proto/whet.grpc.pb.h"
#include "tests/tuner/fake_worker.h"

namespace whet {
namespace {

class Simulation {
 public:
  explicit Simulation(absl::Duration per_schedule) : per_schedule_(per_schedule) {
    timer_.tamper = [this](const v1::Lease& lease, const std::string&, v1::Measurement& measured) {
      AddNoise(*measured.mutable_samples_us(), lease.confirm() ? 15 : 5);
      AddNoise(*measured.mutable_incumbent_samples_us(), measured.samples_us_size());
    };
  }

  void Work(const std::string& address, int number) {
    const auto stub = v1::Work::NewStub(Dial(address));
    const auto call = [] { return CallWithin(absl::Minutes(2)); };
    v1::LeaseRequest request;
    *request.mutable_worker() = FakeWorker(Cat("simulated-", number)).description();
    request.set_wait_ms(20'000);
    for (v1::LeaseResponse response; stub->TakeLease(call().get(), request, &response).ok();) {
      if (!response.has_lease()) continue;
      const v1::Lease& lease = response.lease();
      const absl::Time done = absl::Now() + std::max(1, lease.candidates_size()) * per_schedule_;
      const v1::Results results = MakeUp(lease);
      absl::SleepFor(done - absl::Now());
      v1::ResultsResponse stored;
      if (!stub->ReportResults(call().get(), results, &stored).ok()) return;
    }
  }

 private:
  void AddNoise(google::protobuf::RepeatedField<double>& samples, int count) {
    const double exact = samples[0];
    samples.Resize(count, exact);
    for (double& sample : samples) sample *= noise_(random_);
  }

  v1::Results MakeUp(const v1::Lease& lease) {
    const std::scoped_lock lock(mutex_);
    return timer_.Measure(lease);
  }

  const absl::Duration per_schedule_;
  std::mutex mutex_;
  FakeWorker timer_;
  Random random_;
  std::lognormal_distribution<double> noise_{0, 0.02};
};

}  // namespace
}  // namespace whet

int main(int argc, char** argv) {
  int count = 0;
  double milliseconds = 0;
  if (argc != 4 || !absl::SimpleAtoi(argv[2], &count) ||
      !absl::SimpleAtod(argv[3], &milliseconds)) {
    std::fputs("usage: simulated_workers ADDRESS COUNT MILLISECONDS_PER_SCHEDULE\n", stderr);
    return 2;
  }
  whet::Simulation simulation(absl::Milliseconds(milliseconds));
  std::vector<std::jthread> workers;
  workers.reserve(std::max(count, 0));
  for (int i = 0; i < count; ++i) {
    workers.emplace_back(&whet::Simulation::Work, &simulation, std::string(argv[1]), i);
  }
}
