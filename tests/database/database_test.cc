#include "database/database.h"

#include <array>
#include <fstream>
#include <sstream>

#include "database/reader.h"
#include "database/schema.h"
#include "tests/status_matchers.h"
#include "tests/temporary_folder.h"

namespace whet {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::UnorderedElementsAre;
using Outcome = v1::Measurement::Outcome;

std::string Contents(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

Trial Tried(const std::string& schedule, double cost, Outcome outcome = v1::Measurement::OK) {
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

class DatabaseTest : public testing::Test {
 protected:
  static PointKey Key() {
    return {.key_version = 1, .key = "k", .family = "f", .target = "t", .generator_version = 1};
  }

  void OpenWriter() {
    database_ = ValueOf(Database::Open(path_));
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

  v1::LookupResponse Lookup(const std::string& family = "") {
    v1::LookupRequest request;
    request.set_key_version(1);
    request.set_target("t");
    request.add_queries()->set_key("k");
    request.mutable_queries(0)->set_family(family);
    return ValueOf(ValueOf(DatabaseReader::Open(path_)).Lookup(request));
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
    EXPECT_THAT(Files(), ElementsAre("odd #1?%41.db"));
  }

  TemporaryFolder folder_;
  std::string path_ = folder_ / "odd #1?%41.db";
  std::unique_ptr<Database> database_;
  v1::Job job_;
  uint64_t leases_ = 0;
};

TEST_F(DatabaseTest, TheRecordIsTheBestConfirmedTrialWithItsProvenance) {
  OpenWriter();
  ASSERT_OK(Add({Tried("default", 1), Tried("better", 0.8), Tried("worse", 1.2)}));
  const v1::LookupResponse response = Lookup();
  ASSERT_EQ(response.records_size(), 1);
  const v1::Record& record = response.records(0);
  EXPECT_EQ(record.schedule(), "better");
  EXPECT_DOUBLE_EQ(record.cost_us(), 80);
  EXPECT_DOUBLE_EQ(record.default_cost_us(), 100);
  EXPECT_EQ(record.machine(), "machine");
  EXPECT_EQ(ValueOf(Raw()->Integer("SELECT samples_us = '[1.5,2]' FROM trials WHERE id = ?",
                                   {record.trial()})),
            1);
}

TEST_F(DatabaseTest, ScreenedPartlyCheckedAndFailedTrialsAreKeptButAreNoRecords) {
  OpenWriter();
  Trial sampled = Tried("sampled", 0.1);
  sampled.measurement.set_fully_checked(false);
  ASSERT_OK(Add({Tried("default", 1), sampled, Tried("wrong", 0.1, v1::Measurement::WRONG_RESULT),
                 Tried("crash", 0, v1::Measurement::CRASH)}));
  ASSERT_OK(Add({Tried("screened", 0.1)}, Key(), /*confirm=*/false));
  EXPECT_THAT(Found(), ElementsAre("default"));
  const PointHistory history = History();
  ASSERT_EQ(history.rounds.size(), 2);
  ASSERT_EQ(history.rounds[0].trials.size(), 4);
  EXPECT_EQ(history.rounds[0].trials[3].measurement.outcome(), v1::Measurement::CRASH);
}

TEST_F(DatabaseTest, ARecordFoundWrongLaterGivesWayToTheNextBest) {
  OpenWriter();
  ASSERT_OK(Add({Tried("default", 1), Tried("racy", 0.5)}));
  ASSERT_OK(Add({Tried("racy", 0, v1::Measurement::WRONG_RESULT)}));
  EXPECT_THAT(Found(), ElementsAre("default"));
}

TEST_F(DatabaseTest, EachLayoutHasItsOwnRecord) {
  OpenWriter();
  Trial packed = Tried("packed", 1.1);
  packed.weight_layout = "[n/16,k,n%16]";
  ASSERT_OK(Add({Tried("default", 1), packed}));
  EXPECT_THAT(Found(), ElementsAre("default", "packed"));
}

TEST_F(DatabaseTest, ALoserIsFoundWhereItWinsAtAnotherSize) {
  OpenWriter();
  PointKey small = Key();
  small.sizes = {{"m", 4}, {"n", 0}};
  PointKey large = Key();
  large.sizes = {{"m", 64}, {"n", 0}};
  ASSERT_OK(Add({Tried("narrow", 1), Tried("wide", 2), Tried("poor", 1.5)}, small));
  ASSERT_OK(Add({Tried("wide", 1)}, large));
  EXPECT_THAT(Found(), ElementsAre("narrow", "wide", "wide"));
  EXPECT_EQ(Lookup().records(2).sizes().at("m"), 64);
}

TEST_F(DatabaseTest, NearMatchesAreOfOtherTargetsAndOfTheFamily) {
  OpenWriter();
  const auto add = [&](const char* schedule, const auto& change) {
    PointKey key = Key();
    change(key);
    ASSERT_OK(Add({Tried(schedule, 1)}, key));
  };
  add("other target", [](PointKey& key) { key.target = "u"; });
  add("sibling", [](PointKey& key) { key.key = "k2"; });
  add("stranger", [](PointKey& key) { key.key = key.family = "x"; });
  add("old key", [](PointKey& key) { key.key_version = 0; });
  EXPECT_THAT(Found("f"), UnorderedElementsAre("other target", "sibling"));
}

TEST_F(DatabaseTest, AStaleRecordStandsUntilTheNewGeneratorHasOne) {
  OpenWriter();
  ASSERT_OK(Add({Tried("old", 0.1)}));
  PointKey fresh = Key();
  fresh.generator_version = 2;
  EXPECT_THAT(History(fresh).rounds, IsEmpty());
  EXPECT_THAT(Found(), ElementsAre("old"));
  ASSERT_OK(Add({Tried("new", 1)}, fresh));
  EXPECT_THAT(Found(), ElementsAre("new"));
}

TEST_F(DatabaseTest, ARoundIsStoredWholeOrNotAtAllAndOnlyOnce) {
  OpenWriter();
  EXPECT_FALSE(Add({Tried("fine", 1), Tried("impossible", -1)}).ok());
  EXPECT_THAT(History().rounds, IsEmpty());
  ASSERT_OK(Add({Tried("fine", 1)}));
  --leases_;
  EXPECT_FALSE(Add({Tried("fine", 1)}).ok());
  EXPECT_EQ(History().rounds.size(), 1);
}

TEST_F(DatabaseTest, ReadingCreatesNothing) {
  EXPECT_THAT(Found(), IsEmpty());
  EXPECT_THAT(Files(), IsEmpty());
  std::ofstream(path_).flush();
  EXPECT_THAT(Found(), IsEmpty());
  EXPECT_EQ(Contents(path_), "");
}

TEST_F(DatabaseTest, AtRestItIsOneFileThatReadingLeavesAlone) {
  OpenWriter();
  ASSERT_OK(Add({Tried("default", 1)}));
  database_.reset();
  const std::string before = Contents(path_);
  EXPECT_THAT(Found(), ElementsAre("default"));
  EXPECT_EQ(Contents(path_), before);
  EXPECT_THAT(Files(), ElementsAre("odd #1?%41.db"));
}

TEST_F(DatabaseTest, ThereIsOneWriterUnderAnyName) {
  OpenWriter();
  std::filesystem::create_symlink(path_, folder_ / "link.db");
  EXPECT_TRUE(absl::IsAlreadyExists(Database::Open(folder_ / "link.db").status()));
  database_->lock().Advertise("127.0.0.1:1");
  EXPECT_THAT(Database::Open(path_), FailsWith("already served, at 127.0.0.1:1"));
  database_.reset();
  EXPECT_OK(Database::Open(path_));
}

TEST_F(DatabaseTest, ADeadWritersLockMeansNothing) {
  std::ofstream(path_ + "-lock") << "127.0.0.1:1";
  EXPECT_EQ(WriterLock::Advertised(path_), "");
  EXPECT_OK(Database::Open(path_));
}

TEST_F(DatabaseTest, RefusesFilesThatAreNoDatabase) {
  for (const std::string& text :
       {std::string("x"), std::string("notes\n"), std::string(9000, 'x')}) {
    std::ofstream(path_) << text;
    ExpectRefusedAndUnchanged("is not a Whet database");
  }
  EXPECT_THAT(DatabaseReader::Open(folder_.path()), FailsWith("not a file"));
}

TEST_F(DatabaseTest, RefusesAnotherProgramsDatabase) {
  ASSERT_OK(Raw()->Script("CREATE TABLE people (name)"));
  ExpectRefusedAndUnchanged("another program's");
}

TEST_F(DatabaseTest, RefusesANewerSchema) {
  ASSERT_OK(Database::Open(path_));
  ASSERT_OK(Raw()->Script("PRAGMA user_version = 999"));
  ExpectRefusedAndUnchanged("newer Whet");
}

TEST_F(DatabaseTest, RefusesATruncatedDatabase) {
  ASSERT_OK(Database::Open(path_));
  std::filesystem::resize_file(path_, 5000);
  ExpectRefusedAndUnchanged("is damaged");
}

TEST_F(DatabaseTest, MigrationRunsOnlyTheNewScriptsAndAllOrNone) {
  const std::array<const char*, 3> scripts = {"CREATE TABLE t (a); INSERT INTO t VALUES (7)",
                                              "ALTER TABLE t ADD COLUMN b DEFAULT 2", "NONSENSE"};
  const std::unique_ptr<Sqlite> sqlite = Raw();
  ASSERT_OK(Migrate(*sqlite, std::span(scripts).first(1)));
  EXPECT_THAT(Migrate(*sqlite, scripts), FailsWith("NONSENSE"));
  EXPECT_EQ(ValueOf(SchemaVersion(*sqlite, 3)), 1);
  ASSERT_OK(Migrate(*sqlite, std::span(scripts).first(2)));
  EXPECT_EQ(ValueOf(SchemaVersion(*sqlite, 3)), 2);
  EXPECT_EQ(ValueOf(sqlite->Integer("SELECT sum(a * b) FROM t")), 14);
}

TEST_F(DatabaseTest, AJobKeepsItsGraphOnlyUntilItEnds) {
  database_ = ValueOf(Database::Open(path_));
  v1::JobSpec spec;
  spec.set_graph("graph");
  job_.set_state(v1::Job::QUEUED);
  job_.set_id(ValueOf(database_->AddJob(&spec, job_)));
  EXPECT_EQ(ValueOf(database_->UnfinishedJobs()).at(0).spec.graph(), "graph");
  job_.set_state(v1::Job::DONE);
  ASSERT_OK(database_->UpdateJob(job_));
  EXPECT_THAT(ValueOf(database_->UnfinishedJobs()), IsEmpty());
  EXPECT_EQ(ValueOf(Raw()->Integer("SELECT count(*) FROM job_specs")), 0);
  DatabaseReader reader = ValueOf(DatabaseReader::Open(path_));
  EXPECT_EQ(ValueOf(reader.FindJob(job_.id())).state(), v1::Job::DONE);
  EXPECT_THAT(reader.FindJob(99), FailsWith("no job 99"));
}

}  // namespace
}  // namespace whet
