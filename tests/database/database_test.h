// A database with made-up keys and schedules, which this layer never looks into.
#pragma once

#include <fstream>
#include <sstream>

#include "database/database.h"
#include "database/reader.h"
#include "tests/status_matchers.h"
#include "tests/temporary_folder.h"

namespace whet {

inline std::string Contents(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

inline Trial Tried(const std::string& schedule, double cost,
                   v1::Measurement::Outcome outcome = v1::Measurement::OK) {
  Trial trial{.schedule = schedule,
              .cost = cost,
              .backend = "llvm",
              .implementation = "direct",
              .weight_layout = "plain"};
  trial.measurement.set_outcome(outcome);
  trial.measurement.set_fully_checked(true);
  trial.measurement.add_samples_us(1.5);
  trial.measurement.add_samples_us(2);
  return trial;
}

inline Trial Called(const std::string& backend, double cost,
                    v1::Measurement::Outcome outcome = v1::Measurement::OK) {
  Trial trial = Tried(backend, cost, outcome);
  trial.backend = backend;
  return trial;
}

class DatabaseTest : public testing::Test {
 protected:
  static PointKey Key() {
    return {.key_version = 1, .key = "k", .family = "f", .target = "t", .generator_version = 1};
  }

  void OpenWriter(const RecordRules* rules = nullptr) {
    database_ = ValueOf(Database::Open(path_, rules));
    job_.set_state(v1::Job::RUNNING);
    job_.set_id(ValueOf(database_->AddJob(nullptr, job_)));
  }

  PointHistory History(const PointKey& key = Key()) {
    return ValueOf(database_->OpenPoints({key}))[0];
  }

  absl::Status Add(const std::vector<Trial>& trials, const PointKey& key = Key(),
                   bool confirm = true) {
    Round round{.lease = ++leases_, .confirm = confirm, .unit_us = 100, .trials = trials};
    round.worker.set_machine("machine");
    return database_->AddRound(History(key).id, round, {.unit_us = 100, .default_cost = 1}, job_);
  }

  // A round of plans for "model", each of which uses one of the schedules at Key().
  absl::Status AddPlans(const std::vector<std::string>& schedules, std::optional<int> winner,
                        const std::map<int64_t, double>& units_us = {}) {
    PlanRound round{.lease = ++leases_, .winner = winner, .units_us = units_us};
    for (const std::string& schedule : schedules) {
      PlanRound::Entry& entry = round.entries.emplace_back();
      entry.measurement = Tried(schedule, 1).measurement;
      entry.plan.set_key("model");
      entry.plan.set_target("t");
      entry.plan.set_name("uses " + schedule);
      entry.plan.add_options(3);
      v1::Record& record = *entry.plan.add_records();
      record.set_key("k");
      record.set_target("t");
      record.set_generator_version(1);
      record.set_schedule(schedule);
    }
    return database_->AddPlanRound(round, job_);
  }

  static v1::LookupRequest Request(const std::string& family = "") {
    v1::LookupRequest request;
    request.set_key_version(1);
    request.set_target("t");
    request.set_plan_key("model");
    request.add_queries()->set_key("k");
    request.mutable_queries(0)->set_family(family);
    return request;
  }

  v1::LookupResponse Lookup(const std::string& family = "") {
    return ValueOf(ValueOf(DatabaseReader::Open(path_)).Lookup(Request(family)));
  }

  std::vector<std::string> Found(const std::string& family = "") {
    std::vector<std::string> schedules;
    const v1::LookupResponse response = Lookup(family);
    for (const v1::Record& record : response.records()) schedules.push_back(record.schedule());
    return schedules;
  }

  std::vector<std::string> Files() const {
    std::vector<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(folder_.path())) {
      names.push_back(entry.path().filename());
    }
    return names;
  }

  std::unique_ptr<Sqlite> Raw() { return ValueOf(Sqlite::Open(path_, Sqlite::Mode::kWrite)); }

  void ExpectRefusedAndUnchanged(const std::string& reason) {
    const std::string before = Contents(path_);
    EXPECT_THAT(Database::Open(path_), FailsWith(reason));
    EXPECT_THAT(DatabaseReader::Open(path_), FailsWith(reason));
    EXPECT_TRUE(absl::IsInvalidArgument(DatabaseReader::Open(path_).status()));
    EXPECT_EQ(Contents(path_), before);
    EXPECT_THAT(Files(), testing::ElementsAre("odd #1?%41.db"));
  }

  TemporaryFolder folder_;
  std::string path_ = folder_ / "odd #1?%41.db";
  std::unique_ptr<Database> database_;
  v1::Job job_;
  uint64_t leases_ = 0;
};

}  // namespace whet
