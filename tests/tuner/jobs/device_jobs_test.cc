// Jobs for a target with a GPU, on a worker whose times are made up.
#include <numeric>

#include "absl/strings/str_join.h"
#include "compiler/schedule/device.h"
#include "database/planning/stored.h"
#include "tests/tuner/tuner_fixture.h"

namespace whet {
namespace {

constexpr char kLargeLayers[] = R"(
  input X: f32[512, 1024]
  const V: f32[2048, 1024]
  const W: f32[1024, 2048]
  let H[m, n]: f32[512, 2048] = max(sum(k < 1024, X[m, k] * V[n, k]), 0)
  output Y[m, n]: f32[512, 1024] = sum(k < 2048, H[m, k] * W[n, k])
)";

class DeviceJobs : public TunerTest {
 protected:
  DeviceJobs() {
    gpu_worker_.add_gpus("h100");
    for (const char* name : {kCudaBackend, kCublasBackend}) {
      (*gpu_worker_.mutable_libraries())[name] = Cat(name, " 1");
    }
  }

  static v1::JobSpec DeviceJob(const std::string& graph, const std::string& gpu = "h100") {
    v1::JobSpec spec = MakeJob(graph, 60);
    spec.set_target(Cat(spec.target(), ",gpu=", gpu));
    spec.add_backends(kGeneratedBackend);
    spec.add_backends(kCublasBackend);
    return spec;
  }

  double TimeUs(const std::string& workload, const std::string& text) {
    const Schedule schedule = ValueOf(ParseSchedule(text));
    if (schedule.IsGenerated()) return worker_.CostUs(workload, {}, text);
    if (IsCopyBackend(schedule.backend)) return copy_us_;
    if (schedule.backend == kCudaBackend) return 900 * slowdown_;
    return (text == "cublas dense algorithm=2" ? 40 : 50) * slowdown_;
  }

  static v1::Measurement Timed(double us, double incumbent_us) {
    v1::Measurement measurement;
    measurement.set_outcome(v1::Measurement::OK);
    measurement.set_fully_checked(true);
    measurement.add_samples_us(us);
    measurement.add_incumbent_samples_us(incumbent_us);
    return measurement;
  }

  std::vector<v1::Measurement> MeasureSchedules(const v1::Lease& lease) {
    std::vector<std::string> schedules = {lease.incumbent()};
    schedules.insert(schedules.end(), lease.candidates().begin(), lease.candidates().end());
    std::vector<v1::Measurement> all;
    for (const std::string& text : schedules) {
      const std::string backend = ValueOf(ParseSchedule(text)).backend;
      EXPECT_EQ(IsDeviceBackend(backend), lease.target().ends_with(",gpu=h100")) << text;
      all.push_back(Timed(TimeUs(lease.workload(), text), TimeUs(lease.workload(), schedules[0])));
      if (IsDeviceBackend(backend)) {
        all.back().set_library_version(gpu_worker_.libraries().at(LibraryOf(backend)));
      }
      if (backend == broken_) all.back().set_outcome(v1::Measurement::CRASH);
    }
    return all;
  }

  std::vector<v1::Measurement> MeasureModels(const v1::ModelRound& round) {
    std::vector<v1::Measurement> all;
    for (const v1::ModelRound::Model& model : round.models()) {
      std::vector<double> steps_us;
      for (const v1::ModelRound::Step& step : model.steps()) {
        steps_us.push_back(TimeUs(round.workloads(step.workload()), step.schedule()));
      }
      const double us = std::reduce(steps_us.begin(), steps_us.end());
      all.push_back(Timed(us, all.empty() ? us : all[0].samples_us(0)));
      all.back().mutable_step_us()->Add(steps_us.begin(), steps_us.end());
    }
    return all;
  }

  // Tunes, and returns the schedules of the plan that a build then has.
  std::string Tuned(const v1::JobSpec& spec) {
    const int64_t id = Submit(spec);
    leases_.clear();
    while (leases_.size() < 500) {
      const v1::LeaseResponse response =
          ValueOf(tuner_->TakeLease(gpu_worker_, absl::ZeroDuration(), 10));
      if (!response.has_lease()) break;
      const v1::Lease& lease = leases_.emplace_back(response.lease());
      const std::vector<v1::Measurement> all =
          lease.has_models() ? MeasureModels(lease.models()) : MeasureSchedules(lease);
      v1::Results results;
      results.set_lease(lease.id());
      results.set_calibration_us(10);
      *results.mutable_incumbent() = all[0];
      if (all[0].outcome() == v1::Measurement::OK) {
        results.mutable_candidates()->Add(all.begin() + 1, all.end());
      }
      now_ += absl::Seconds(1);
      EXPECT_TRUE(ValueOf(tuner_->Report(results)));
    }
    EXPECT_EQ(JobNow(id).state(), v1::Job::DONE) << JobNow(id).message();
    const ParsedJob job = ValueOf(ParseJob(spec));
    const GraphPlan planned =
        PlanGraph(job.alternatives, job.target,
                  EvidenceOf(ValueOf(ValueOf(DatabaseReader::Open(path_)).Lookup(job.request))));
    std::vector<std::string> steps;
    for (const Step& step : planned.partition.steps) {
      const WorkloadPlan& plan = planned.plan.workloads[step.workload];
      EXPECT_EQ(plan.match, Match::kExact);
      const Schedule& schedule = plan.variants[0].schedule;
      steps.push_back(schedule.IsGenerated() ? schedule.backend : schedule.ToString());
    }
    return absl::StrJoin(steps, ", ");
  }

  v1::Worker gpu_worker_ = worker_.description();
  double copy_us_ = 200;
  double slowdown_ = 1;  // Of the device.
  std::string broken_;   // A backend.
};

TEST_F(DeviceJobs, TimeEachAlgorithmAndNoLargeLayerOnTheCpu) {
  EXPECT_EQ(Tuned(DeviceJob(kLargeLayers)),
            "upload copy, cublas dense algorithm=2, cublas dense algorithm=2, download copy");
  for (const v1::Lease& lease : leases_) EXPECT_THAT(lease.target(), testing::EndsWith("gpu=h100"));
}

TEST_F(DeviceJobs, BringAModelBackIfItsCopiesTurnOutSlow) {
  copy_us_ = 1e6;
  EXPECT_EQ(Tuned(DeviceJob(kLargeLayers)), "llvm, llvm");
}

TEST_F(DeviceJobs, BringAModelBackFromASlowDevice) {
  slowdown_ = 1e4;
  EXPECT_EQ(Tuned(DeviceJob(kLargeLayers)), "llvm, llvm");
}

TEST_F(DeviceJobs, LeaveRecordsOfTheCpuThatServeWithoutTheGpu) {
  copy_us_ = 1e4;
  Tune(dense_);
  const double before_us = BestRecord(dense_).cost_us();
  EXPECT_EQ(Tuned(DeviceJob(kDense)), "llvm");
  EXPECT_LE(BestRecord(dense_).cost_us(), before_us);
  EXPECT_EQ(Query("SELECT count(*) FROM confirmed JOIN points ON id = point "
                  "WHERE backend = 'llvm' AND target LIKE '%gpu=%'"),
            0);
}

TEST_F(DeviceJobs, GoRoundALibraryThatCrashes) {
  broken_ = kCublasBackend;
  EXPECT_THAT(Tuned(DeviceJob(kLargeLayers)),
              testing::MatchesRegex("upload.*cuda.*cuda.*download.*"));
}

TEST_F(DeviceJobs, WaitForAWorkerWithThatGpu) {
  Submit(DeviceJob(kDense, "a100"));
  EXPECT_FALSE(ValueOf(tuner_->TakeLease(gpu_worker_, absl::ZeroDuration(), 10)).has_lease());
  Submit(DeviceJob(kDense, kAnyGpu));
  v1::Worker without = gpu_worker_;
  without.clear_gpus();
  without.set_name("without a GPU");
  EXPECT_FALSE(ValueOf(tuner_->TakeLease(without, absl::ZeroDuration(), 10)).has_lease());
  EXPECT_TRUE(ValueOf(tuner_->TakeLease(gpu_worker_, absl::ZeroDuration(), 10)).has_lease());
}

}  // namespace
}  // namespace whet
