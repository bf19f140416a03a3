// A tuner on a real file, with a clock that moves only when told, and a fake worker.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "tests/status_matchers.h"
#include "tests/temporary_folder.h"
#include "tests/tuner/fake_worker.h"
#include "tuner/tuner.h"

namespace whet {

class TunerTest : public testing::Test {
 protected:
  static constexpr absl::Duration kStrandedExpiry = absl::Hours(72);

  TunerTest() { Restart(); }

  void Restart(bool durable = true) {
    tuner_.reset();
    tuner_ =
        ValueOf(Tuner::Start(ValueOf(Database::Open(path_)), {.durable_jobs = durable,
                                                              .stranded_expiry = kStrandedExpiry,
                                                              .clock = [this] { return now_; }}));
  }

  int64_t Submit(const v1::JobSpec& spec) { return ValueOf(tuner_->Submit(spec)).id(); }
  v1::Job JobNow(int64_t id) { return ValueOf(tuner_->Await(id, absl::ZeroDuration())); }

  v1::StatusResponse Status() { return ValueOf(tuner_->GetStatus()); }

  v1::LeaseResponse Ask(const FakeWorker& worker) {
    return ValueOf(
        tuner_->TakeLease(worker.description(), absl::ZeroDuration(), worker.calibration_us()));
  }
  absl::StatusOr<bool> Deliver(const v1::Lease& lease) {
    return tuner_->Report(worker_.Measure(lease));
  }

  // Serves leases, each taking a second, until there are none or `most` have been served.
  void Work(int most = 1000) {
    for (int i = 0; i < most; ++i) {
      const v1::LeaseResponse response = Ask(worker_);
      if (!response.has_lease()) return;
      leases_.push_back(response.lease());
      now_ += absl::Seconds(1);
      ASSERT_TRUE(ValueOf(Deliver(response.lease())));
    }
  }

  v1::Job Tune(const v1::JobSpec& spec) {
    const int64_t id = Submit(spec);
    Work();
    return JobNow(id);
  }

  std::vector<v1::Record> Records(const v1::JobSpec& spec) {
    const v1::LookupResponse response =
        ValueOf(ValueOf(DatabaseReader::Open(path_)).Lookup(ValueOf(ParseJob(spec)).request));
    return {response.records().begin(), response.records().end()};
  }

  v1::Record BestRecord(const v1::JobSpec& spec) {
    const std::vector<v1::Record> records = Records(spec);
    WHET_CHECK(!records.empty());
    return std::ranges::min(records, {}, &v1::Record::cost_us);
  }

  int64_t Query(const std::string& sql) {
    return ValueOf(ValueOf(Sqlite::Open(path_, Sqlite::Mode::kRead))->Integer(sql));
  }

  // As after an upgrade that brings a new code generator.
  void MakeRecordsStale() {
    tuner_.reset();
    ASSERT_OK(ValueOf(Sqlite::Open(path_, Sqlite::Mode::kWrite))
                  ->Script("UPDATE points SET generator_version = generator_version - 1"));
    Restart();
  }

  int64_t StoredTrials() { return Query("SELECT count(DISTINCT schedule) FROM trials"); }

  static v1::JobSpec TimedJob(int64_t seconds) {
    v1::JobSpec spec = MakeJob(kDense, 0);
    spec.set_time_limit_ms(1000 * seconds);
    return spec;
  }

  TemporaryFolder folder_;
  std::string path_ = folder_ / "records.db";
  absl::Time now_;
  std::unique_ptr<Tuner> tuner_;
  FakeWorker worker_;
  std::vector<v1::Lease> leases_;
  v1::JobSpec dense_ = MakeJob(kDense, 33);
};

}  // namespace whet
