#include "database/database.h"

#include <array>
#include <fstream>

#include "database/reader.h"
#include "database/schema.h"
#include "tests/database/database_test.h"
#include "tests/full_disk.h"

namespace whet {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Pair;
using ::testing::UnorderedElementsAre;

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
  add("unrelated", [](PointKey& key) { key.key = key.family = "x"; });
  add("later key", [](PointKey& key) {
    key.key = "k3";
    key.key_version = 2;
  });
  EXPECT_THAT(Found("f"), UnorderedElementsAre("other target", "sibling"));
}

TEST_F(DatabaseTest, AStaleRecordIsUsedUntilTheNewGeneratorHasTimedIt) {
  OpenWriter();
  ASSERT_OK(Add({Tried("default", 1), Tried("old", 0.1)}));
  PointKey fresh = Key();
  fresh.generator_version = 2;
  EXPECT_THAT(History(fresh).rounds, IsEmpty());
  EXPECT_THAT(History(fresh).rivals, ElementsAre("old"));
  EXPECT_THAT(Found(), ElementsAre("old"));

  // The default now takes three times as long, so the stale record is taken to as well.
  ASSERT_OK(Add({Tried("default", 3)}, fresh));
  EXPECT_THAT(Found(), ElementsAre("default", "old"));
  EXPECT_EQ(Lookup().records(1).generator_version(), 1);
  EXPECT_DOUBLE_EQ(Lookup().records(1).cost_us(), 30);

  ASSERT_OK(Add({Tried("default", 3), Tried("old", 4)}, fresh));
  EXPECT_THAT(Found(), ElementsAre("default"));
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
  EXPECT_EQ(ValueOf(database_->UnfinishedSummaries()).at(0).id(), job_.id());
  EXPECT_EQ(ValueOf(database_->SpecOf(job_.id())).graph(), "graph");
  EXPECT_THAT(ValueOf(database_->JobsWithoutSpec()), IsEmpty());
  job_.set_state(v1::Job::DONE);
  ASSERT_OK(database_->UpdateJob(job_));
  EXPECT_THAT(ValueOf(database_->UnfinishedSummaries()), IsEmpty());
  EXPECT_THAT(database_->SpecOf(job_.id()), FailsWith("no stored graph"));
  EXPECT_EQ(ValueOf(Raw()->Integer("SELECT count(*) FROM job_specs")), 0);
  DatabaseReader reader = ValueOf(DatabaseReader::Open(path_));
  EXPECT_EQ(ValueOf(reader.FindJob(job_.id())).state(), v1::Job::DONE);
  EXPECT_THAT(reader.FindJob(99), FailsWith("no job 99"));
}

TEST_F(DatabaseTest, TheLatestConfirmedTimingCountsButAGeneratedIncumbentKeepsItsCost) {
  OpenWriter();
  const auto library = [](double cost, const char* version) {
    Trial trial = Tried("dnnl matmul", cost);
    trial.backend = "dnnl";
    trial.measurement.set_library_version(version);
    return trial;
  };
  Trial incumbent = Tried("default", 3);
  incumbent.is_incumbent = true;
  ASSERT_OK(Add({Tried("default", 1), library(0.5, "2.6"), Tried("lucky", 0.8)}));
  ASSERT_OK(Add({incumbent, library(0.75, "3.1"), Tried("lucky", 1.1)}));
  ASSERT_OK(Add({library(0.1, "screened")}, Key(), /*confirm=*/false));
  EXPECT_THAT(History().confirmed_costs,
              ElementsAre(Pair("default", 1), Pair("dnnl matmul", 0.75), Pair("lucky", 1.1)));
  EXPECT_THAT(History().library_versions, ElementsAre(Pair("dnnl matmul", "3.1")));
  EXPECT_EQ(Lookup().records(0).library_version(), "3.1");
}

TEST_F(DatabaseTest, AStoredPlanKeepsItsOwnRecordsEvenOnceTheyAreBeaten) {
  OpenWriter();
  ASSERT_OK(Add({Tried("default", 1), Tried("good", 0.8)}));
  ASSERT_OK(AddPlans({"default", "good"}, 1));
  ASSERT_OK(Add({Tried("best", 0.5)}));
  EXPECT_THAT(Found(), ElementsAre("best"));
  const v1::Plan plan = Lookup().plan();
  EXPECT_EQ(plan.name(), "uses good");
  EXPECT_EQ(plan.key(), "model");
  EXPECT_THAT(plan.options(), ElementsAre(3));
  ASSERT_EQ(plan.records_size(), 1);
  EXPECT_DOUBLE_EQ(plan.records(0).cost_us(), 80);
  EXPECT_EQ(plan.records(0).machine(), "machine");
}

TEST_F(DatabaseTest, AStoredPlanGoesWhenBeatenDroppedOrFoundWrong) {
  OpenWriter();
  ASSERT_OK(Add({Tried("a", 1), Tried("b", 0.8)}));
  ASSERT_OK(AddPlans({"a"}, 0));
  ASSERT_OK(AddPlans({"a", "b"}, 1));
  ASSERT_OK(Add({Tried("a", 0, v1::Measurement::WRONG_RESULT)}));
  EXPECT_EQ(Lookup().plan().name(), "uses b");
  ASSERT_OK(database_->DropPlan("model", "t"));
  EXPECT_FALSE(Lookup().has_plan());
  ASSERT_OK(AddPlans({"b"}, 0));
  ASSERT_OK(AddPlans({"b"}, std::nullopt));
  EXPECT_FALSE(Lookup().has_plan());
  ASSERT_OK(AddPlans({"a"}, 0));
  EXPECT_FALSE(Lookup().has_plan());
  ASSERT_OK(AddPlans({"b"}, 0));
  ASSERT_OK(Add({Tried("b", 0, v1::Measurement::WRONG_RESULT)}));
  EXPECT_FALSE(Lookup().has_plan());
  EXPECT_EQ(ValueOf(Raw()->Integer("SELECT count(*) FROM plan_trials")), 7);
}

TEST_F(DatabaseTest, AScaleMeasuredInsideAModelReplacesThoseOfEarlierRounds) {
  OpenWriter();
  ASSERT_OK(Add({Tried("a", 1)}));
  ASSERT_OK(AddPlans({"a"}, 0, {{History().id, 130}}));
  EXPECT_EQ(History().scale.unit_us, 130);
  EXPECT_EQ(Lookup().records(0).cost_us(), 130);
  ASSERT_OK(Add({Tried("a", 1)}));
  EXPECT_EQ(History().rounds.at(0).unit_us, 130);
  EXPECT_EQ(History().rounds.at(1).unit_us, 100);
}

TEST_F(DatabaseTest, AStaleRecordComesBackIfTheNewOneIsFoundWrong) {
  OpenWriter();
  PointKey fresh = Key();
  fresh.generator_version = 2;
  ASSERT_OK(Add({Tried("new", 1)}, fresh));
  ASSERT_OK(Add({Tried("old", 1)}));
  EXPECT_THAT(Found(), ElementsAre("new"));
  ASSERT_OK(Add({Tried("new", 0, v1::Measurement::WRONG_RESULT)}, fresh));
  EXPECT_THAT(Found(), ElementsAre("old"));
}

TEST_F(DatabaseTest, AnOlderSchemaIsReadThroughAPrivateCopy) {
  OpenWriter();
  ASSERT_OK(Add({Tried("default", 1)}));
  std::vector<const char*> future(Migrations().begin(), Migrations().end());
  future.push_back("ALTER TABLE points ADD COLUMN novelty INTEGER NOT NULL DEFAULT 7");
  for (const bool beside_writer : {true, false}) {
    if (!beside_writer) database_.reset();
    const std::string before = Contents(path_);
    const std::unique_ptr<Sqlite> copy = ValueOf(OpenForReading(path_, future));
    EXPECT_EQ(ValueOf(copy->Integer("SELECT novelty FROM points JOIN records ON point = id")), 7);
    EXPECT_EQ(Contents(path_), before);
  }
  EXPECT_THAT(Files(), ElementsAre("odd #1?%41.db"));
}

TEST_F(DatabaseTest, OnAFullDiskEveryWriteSaysSoAndLookupsGoOn) {
  OpenWriter();
  ASSERT_OK(Add({Tried("default", 1)}));
  ASSERT_OK(AddPlans({"default"}, 0));
  std::vector<absl::Status> writes;
  v1::LookupResponse meanwhile;
  {
    const FullDisk full;
    job_.set_trials(5);
    writes = {Add({Tried("better", 0.5)}),
              AddPlans({"default"}, 0),
              database_->DropPlan("model", "t"),
              database_->OpenPoints({{.key = "new"}}).status(),
              database_->AddJob(nullptr, job_).status(),
              database_->UpdateJob(job_)};
    meanwhile = Lookup();
  }
  for (const absl::Status& status : writes) {
    EXPECT_TRUE(absl::IsResourceExhausted(status)) << status;
  }
  EXPECT_EQ(meanwhile.records(0).schedule(), "default");
  EXPECT_TRUE(meanwhile.has_plan());
  ASSERT_OK(Add({Tried("better", 0.5)}));
  EXPECT_THAT(Found(), ElementsAre("better"));
}

TEST_F(DatabaseTest, AWriterCanStartOnAFullDisk) {
  OpenWriter();
  ASSERT_OK(Add({Tried("default", 1)}));
  database_.reset();
  absl::StatusOr<std::unique_ptr<Database>> reopened;
  {
    const FullDisk full;
    reopened = Database::Open(path_);
  }
  database_ = ValueOf(std::move(reopened));
  ASSERT_OK(Add({Tried("better", 0.5)}));
  EXPECT_THAT(Found(), ElementsAre("better"));
}

}  // namespace
}  // namespace whet
