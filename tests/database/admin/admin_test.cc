#include <random>
#include <sstream>

#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "database/admin/dump.h"
#include "database/admin/import.h"
#include "database/admin/prune.h"
#include "database/admin/snapshot.h"
#include "database/lookup.h"
#include "tests/database/database_test.h"
#include "tests/full_disk.h"

namespace whet {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class AdminTest : public DatabaseTest {
 protected:
  AdminTest() { OpenWriter(); }

  // Ends the work on this database, and starts another. Returns the path of the first.
  std::string StartAnother() {
    database_.reset();
    std::string first = std::exchange(path_, folder_ / Cat("database", ++files_));
    OpenWriter();
    return first;
  }

  std::string Snapshot(const v1::ExportRequest& request = {}) {
    std::string path = folder_ / Cat("snapshot", ++files_);
    EXPECT_OK(WriteSnapshot(path_, request, nullptr, path));
    return path;
  }

  static std::string Dump(const std::string& path) {
    std::ostringstream text;
    EXPECT_OK(DumpDatabase(path, text));
    return text.str();
  }

  static std::string Answer(const std::string& path, const v1::LookupRequest& request) {
    return ValueOf(ValueOf(DatabaseReader::Open(path)).Lookup(request)).DebugString();
  }

  absl::StatusOr<v1::ImportResponse> Import(const std::string& path) {
    return ImportDatabase(path, rules_, editor_);
  }
  std::vector<std::string> Faults(const std::string& path) {
    return ValueOf(CheckDatabase(path, rules_));
  }
  v1::PruneResponse Prune(absl::Duration age) {
    return ValueOf(PruneDatabase(absl::Now() - age, editor_));
  }
  int64_t Count(const std::string& table) {
    return ValueOf(database_->sqlite().Integer("SELECT count(*) FROM " + table));
  }

  void AddSomeOfEverything() {
    ASSERT_OK(Add({Tried("default", 1), Tried("screened", 0.9)}, Key(), /*confirm=*/false));
    ASSERT_OK(Add({Tried("default", 1), Tried("planned", 0.8), Tried("best", 0.5)}));
    ASSERT_OK(Add({Tried("best", 0.5), Called("dnnl", 0, v1::Measurement::CRASH)}));
    ASSERT_OK(Add({Tried("best", 0.5), Tried("wrong", 0, v1::Measurement::WRONG_RESULT)}));
    ASSERT_OK(AddPlans({"default"}, 0));
    ASSERT_OK(AddPlans({"default", "planned"}, 1, {{History().id, 130}}));
  }

  static std::string SomeTarget(int number) {
    return Cat("cpu", number / 2, ",threads=", 1 + number % 2);
  }

  // Enough for every bound on near matches to be reached.
  void AddRandomRecords(int points) {
    std::mt19937 random(7);
    ASSERT_OK(database_->sqlite().Transaction([&] {
      for (int i = 0; i < points; ++i) {
        const int workload = static_cast<int>(random() % 60);
        const PointKey key = {.key_version = 1,
                              .key = Cat("k", workload),
                              .family = Cat("f", workload < 40 ? 0 : workload % 7),
                              .sizes = {{"m", random() % 8}},
                              .target = SomeTarget(2 + static_cast<int>(random() % 8)),
                              .generator_version = 1 + static_cast<int>(random() % 2)};
        std::vector<Trial> trials;
        for (int j = 0; j < 3; ++j) {
          const int schedule = static_cast<int>(random() % 6);
          trials.push_back(Tried(Cat("s", schedule), 1 + static_cast<double>(random() % 4)));
          trials.back().weight_layout = Cat("layout", schedule % 2);
        }
        WHET_RETURN_IF_ERROR(Add(trials, key));
      }
      return absl::OkStatus();
    }));
  }

  RecordRules rules_ = {1, 1, [](const PointKey&, const std::vector<Trial>& trials) {
                          return std::ranges::count(trials, "illegal", &Trial::schedule) == 0
                                     ? absl::OkStatus()
                                     : BadInput("an illegal schedule");
                        }};
  Editor editor_ = [this](const auto& edit) { return edit(*database_); };
  int files_ = 0;
};

TEST_F(AdminTest, ASnapshotBesideTheWriterIsOneWholeFileWithNoLog) {
  AddSomeOfEverything();
  const std::string snapshot = Snapshot();
  EXPECT_EQ(Answer(snapshot, Request()), Answer(path_, Request()));
  EXPECT_EQ(Contents(snapshot).substr(18, 2), "\1\1");
  EXPECT_FALSE(std::filesystem::exists(snapshot + "-wal"));
  EXPECT_THAT(Faults(snapshot), IsEmpty());
}

TEST_F(AdminTest, AStreamedSnapshotAnswersAsItsSourceDoesAndHasNoLog) {
  AddSomeOfEverything();
  v1::ExportRequest cut;
  *cut.add_builds() = Request();
  for (const v1::ExportRequest& request : {v1::ExportRequest(), cut}) {
    const std::string path = folder_ / Cat("streamed", ++files_);
    std::ofstream file(path, std::ios::binary);
    ASSERT_OK(StreamSnapshot(path_, request, nullptr, file));
    file.close();
    EXPECT_EQ(Contents(path).substr(18, 2), "\1\1");
    EXPECT_EQ(Answer(path, Request()), Answer(path_, Request()));
    EXPECT_THAT(Faults(path), IsEmpty());
  }
}

TEST_F(AdminTest, ACutKeepsThePlanAndRefutationsButNoLosersOrUnrelatedRecords) {
  AddSomeOfEverything();
  v1::ExportRequest request;
  *request.add_builds() = Request("f");
  const std::string cut = Snapshot(request);
  EXPECT_EQ(Answer(cut, Request("f")), Answer(path_, Request("f")));
  EXPECT_THAT(Answer(cut, Request()), testing::AllOf(HasSubstr("uses planned"), HasSubstr("dnnl")));
  EXPECT_THAT(Contents(cut), testing::Not(HasSubstr("screened")));
  EXPECT_THAT(Faults(cut), IsEmpty());

  ASSERT_OK(Add({Tried("unrelated", 1)}, {1, "x", "y", {}, "t", 1}));
  ASSERT_OK(Add({Tried("best", 0.5), Tried("loser", 2)}, Key(), /*confirm=*/false));
  ASSERT_OK(AddPlans({"planned"}, 0, {{History().id, 130}}));
  EXPECT_THAT(Contents(Snapshot(request)), testing::Not(HasSubstr("unrelated")));
  EXPECT_EQ(Contents(Snapshot(request)), Contents(Snapshot(request)));
}

TEST_F(AdminTest, ACutAnswersAsItsSourceDoesOnEveryTargetThatItIsFor) {
  AddRandomRecords(1500);
  rules_.generator_version = 2;
  v1::ExportRequest request;
  v1::LookupRequest& build = *request.add_builds();
  build.set_key_version(1);
  build.set_target("cpu0,threads=1");
  for (const auto& [key, family] :
       {std::pair("k3", "f0"), {"k45", "f3"}, {"k50", ""}, {"new", "f2"}}) {
    v1::LookupRequest::Query& query = *build.add_queries();
    query.set_key(key);
    query.set_family(family);
  }
  const std::string for_all = Snapshot(request);
  request.set_machine("cpu2");
  request.set_threads(2);
  build.set_target(SomeTarget(5));
  const std::string for_one = Snapshot(request);
  EXPECT_EQ(Answer(for_one, build), Answer(path_, build));
  for (const std::string suffix : {"", "0"}) {
    for (int target = 0; target < 12; ++target) {
      build.set_target(SomeTarget(target) + suffix);
      EXPECT_EQ(Answer(for_all, build), Answer(path_, build)) << build.target();
    }
  }
  EXPECT_LT(Contents(for_one).size(), Contents(for_all).size());
  EXPECT_LT(Contents(for_all).size(), Contents(Snapshot()).size() / 2);
  EXPECT_THAT(Faults(for_all), IsEmpty());
}

TEST_F(AdminTest, ALookupTakesNoMoreStepsInADatabaseManyTimesAsLarge) {
  const auto grow = [&](int from, int to) {
    ASSERT_OK(database_->sqlite().Transaction([&] {
      for (int i = from; i < to; ++i) {
        for (const PointKey& key : std::vector<PointKey>{{1, Cat("k", i), "f", {}, "t", 1},
                                                         {1, "k", "f", {}, Cat("s", i), 1},
                                                         {1, "k", "f", {}, Cat("u", i), 1}}) {
          WHET_RETURN_IF_ERROR(Add({Tried("default", 1)}, key));
        }
        History({1, Cat("a", i), "f", {}, "t", 1});
      }
      return absl::OkStatus();
    }));
  };
  const auto steps = [&](const char* target) {
    const std::unique_ptr<Sqlite> sqlite = ValueOf(OpenForReading(path_));
    v1::LookupRequest request = Request("f");
    request.set_target(target);
    EXPECT_GE(ValueOf(FindRecords(*sqlite, request, nullptr)).records_size(), 32);
    return ValueOf(sqlite->Integer("SELECT sum(nstep) FROM sqlite_stmt"));
  };
  if (!database_->sqlite().Run("SELECT 1 FROM sqlite_stmt").ok()) {
    GTEST_SKIP() << "this SQLite does not count steps";
  }
  grow(0, 20);
  const auto [hit, miss] = std::pair(steps("t"), steps("t2"));
  grow(20, 400);
  // A scan that reaches the end of its index saves a step.
  EXPECT_LE(steps("t"), hit + 10);
  EXPECT_LE(steps("t2"), miss + 10);
}

TEST_F(AdminTest, ADumpIsSortedAndEscaped) {
  AddSomeOfEverything();
  ASSERT_OK(Add({Tried("other", 1)}, {1, "two\nlines", "f", {{"m", 4}}, "t", 1, "dense"}));
  const std::vector<std::string> lines = absl::StrSplit(Dump(path_), '\n', absl::SkipEmpty());
  EXPECT_TRUE(std::ranges::is_sorted(lines));
  EXPECT_THAT(lines, testing::SizeIs(7));
  EXPECT_THAT(lines, Contains(testing::EndsWith("\tdense\tf\tkey version 1\ttwo\\nlines")));
  EXPECT_THAT(lines, Contains(HasSubstr("\tllvm\tdirect\tplain\t65 us\tdefault 130 us\t")));
}

TEST_F(AdminTest, OnlyADumpThatMustSortInMemoryIsPassedToItsCallerToRun) {
  ASSERT_OK(Add({Tried("default", 1)}, {1, std::string(4 << 20, 'k'), "f", {}, "t", 1}));
  int runs = 0;
  const auto dump = [&] {
    std::ostringstream text;
    EXPECT_OK(DumpDatabase(path_, text, [&](const auto& run) {
      ++runs;
      return run();
    }));
    return text.str();
  };
  const std::string on_disk = dump();
  EXPECT_EQ(runs, 0);
  const FullDisk full;
  EXPECT_TRUE(dump() == on_disk);
  EXPECT_EQ(runs, 1);
}

TEST_F(AdminTest, AnImportIntoNothingLosesNothingAndASecondChangesNothing) {
  AddSomeOfEverything();
  const PointHistory theirs = History();
  const std::string source = StartAnother();
  const v1::ImportResponse first = ValueOf(Import(source));
  EXPECT_EQ(first.added(), 1);
  EXPECT_EQ(first.plans(), 1);
  EXPECT_EQ(Dump(path_), Dump(source));
  EXPECT_EQ(History().confirmed_costs, theirs.confirmed_costs);
  EXPECT_EQ(History().rounds.at(3).unit_us, theirs.rounds.at(3).unit_us);
  EXPECT_THAT(Faults(path_), IsEmpty());

  const std::string before = Contents(Snapshot());
  EXPECT_EQ(ValueOf(Import(source)).ShortDebugString(), "known: 1");
  EXPECT_EQ(Contents(Snapshot()), before);
}

TEST_F(AdminTest, AnImportedRecordIsARivalUntilItIsTimedHoweverCheapItClaimsToBe) {
  ASSERT_OK(Add({Tried("default", 1), Tried("theirs", 0.001)}));
  ASSERT_OK(AddPlans({"theirs"}, 0));
  const std::string source = StartAnother();
  ASSERT_OK(Add({Tried("ours", 1)}));
  EXPECT_EQ(ValueOf(Import(source)).ShortDebugString(), "rivals: 1");
  EXPECT_THAT(Found(), ElementsAre("ours"));
  EXPECT_THAT(History().rivals, ElementsAre("theirs"));
  EXPECT_EQ(ValueOf(FindRivalPoints(*database_, rules_)).at(0).point.key, "k");

  ASSERT_OK(Add({Tried("ours", 1), Tried("theirs", 0, v1::Measurement::CRASH)}));
  EXPECT_EQ(ValueOf(Import(source)).ShortDebugString(), "known: 1");
  EXPECT_THAT(History().rivals, IsEmpty());
  EXPECT_THAT(ValueOf(FindRivalPoints(*database_, rules_)), IsEmpty());
}

TEST_F(AdminTest, AnImportDoesNotBringBackWhatWasFoundWrongOrHideOurOwnRecords) {
  ASSERT_OK(Add({Tried("racy", 1)}));
  ASSERT_OK(Add({Tried("future", 1)}, {1, "k", "f", {}, "t", 2}));
  const std::string source = StartAnother();
  ASSERT_OK(Add({Tried("ours", 1), Tried("racy", 0, v1::Measurement::WRONG_RESULT)}));
  EXPECT_EQ(ValueOf(Import(source)).ShortDebugString(), "known: 1 skipped: 1");
  EXPECT_THAT(Found(), ElementsAre("ours"));
}

TEST_F(AdminTest, AnImportedStaleRecordBecomesARivalOfTodaysOnce) {
  ASSERT_OK(Add({Tried("default", 1), Tried("theirs", 0.001)}));
  const std::string source = StartAnother();
  rules_.generator_version = 2;
  ASSERT_OK(Add({Tried("default", 1)}, {1, "k", "f", {}, "t", 2}));
  EXPECT_EQ(ValueOf(Import(source)).rivals(), 1);
  EXPECT_THAT(ValueOf(FindRivalPoints(*database_, rules_)).at(0).rivals, ElementsAre("theirs"));
  EXPECT_THAT(Found(), ElementsAre("default"));
  EXPECT_EQ(ValueOf(Import(source)).rivals(), 0);
}

TEST_F(AdminTest, ImportedRecordsOfTodayDoNotHideOurStaleOnes) {
  rules_.generator_version = 2;
  ASSERT_OK(Add({Tried("default", 1)}, {1, "k", "f", {}, "t", 2}));
  const std::string source = StartAnother();
  ASSERT_OK(Add({Tried("default", 1), Tried("ours", 0.5)}));
  EXPECT_EQ(ValueOf(Import(source)).rivals(), 1);
  EXPECT_THAT(ValueOf(FindRivalPoints(*database_, rules_)).at(0).rivals, ElementsAre("ours"));
}

TEST_F(AdminTest, AStaleRecordThatHasFailedStaysOutAfterAnImport) {
  ASSERT_OK(Add({Tried("default", 1), Tried("stale", 0.5)}));
  const std::string old = StartAnother();
  rules_.generator_version = 2;
  const PointKey today = {1, "k", "f", {}, "t", 2};
  ASSERT_OK(Add({Tried("default", 1)}, today));
  ASSERT_EQ(ValueOf(Import(old)).rivals(), 1);
  ASSERT_OK(Add({Tried("default", 1), Tried("stale", 0, v1::Measurement::CRASH)}, today));
  ASSERT_OK(Import(StartAnother()));
  EXPECT_THAT(ValueOf(FindRivalPoints(*database_, rules_)), testing::IsEmpty());
  EXPECT_THAT(Found(), ElementsAre("default"));
}

TEST_F(AdminTest, RecordsImportedUnderARunningJobBecomeRivalsOfItsFirstRound) {
  ASSERT_OK(Add({Tried("default", 1), Tried("theirs", 0.5)}));
  const std::string source = StartAnother();
  ASSERT_OK(Import(source));
  ASSERT_OK(Add({Tried("default", 1)}));
  EXPECT_THAT(Found(), ElementsAre("default"));
  EXPECT_THAT(History().rivals, ElementsAre("theirs"));
  EXPECT_THAT(Faults(path_), IsEmpty());

  StartAnother();
  ASSERT_OK(Import(source));
  ASSERT_OK(Add({Tried("theirs", 0.5), Tried("slower", 0.7)}));
  EXPECT_THAT(Found(), ElementsAre("theirs"));
}

TEST_F(AdminTest, CheckNamesEachKindOfFaultAndImportRefusesItAll) {
  AddSomeOfEverything();
  const std::string sound = StartAnother();
  const std::vector<std::pair<std::string, std::string>> harms = {
      {"DROP VIEW records; CREATE VIEW records AS SELECT 1", "view records has been changed"},
      {"DROP INDEX trials_by_round", "index trials_by_round is missing"},
      {"CREATE TABLE notes (a)", "table notes is not Whet's"},
      {"DELETE FROM workers", "rounds refers to missing rows of workers"},
      {"UPDATE points SET unit_us = 9e999", "scale is not a time"},
      {"UPDATE trials SET outcome = 'FINE' WHERE id = 1", "trial 1: its outcome is unknown"},
      {"UPDATE trials SET cost = -1 WHERE id = 2", "trial 2: its cost"},
      {"UPDATE trials SET samples_us = '[1,' WHERE id = 2", "not JSON"},
      {"UPDATE trials SET fully_checked = 0", "did not pass a confirming round"},
      {"UPDATE confirmed SET cost = cost / 2", "another point, schedule or cost"},
      {"UPDATE trials SET schedule = 'best' WHERE schedule = 'wrong'", "found wrong later"},
      {"UPDATE refuted SET schedule = 'blas'", "did not fail at"},
      {"UPDATE plan_records SET schedule = 'screened'", "not confirmed"},
      {"UPDATE plans SET target = 'u'", "another key or target"},
      {"UPDATE plan_trials SET plan = x'ff'", "its plan cannot be read"},
      {"DELETE FROM lookup_index", "missing from lookup_index"},
      {"UPDATE jobs SET ended = 1", "contradicts itself"},
      {"INSERT INTO rivals VALUES (1, 'illegal', 0)", "point 1: an illegal schedule"}};
  const std::string harmed = folder_ / "harmed.db";
  for (const auto& [harm, fault] : harms) {
    folder_.Write("harmed.db", Contents(sound));
    ASSERT_OK(ValueOf(Sqlite::Open(harmed, Sqlite::Mode::kWrite))
                  ->Script("PRAGMA synchronous = OFF; " + harm));
    EXPECT_THAT(Faults(harmed), Contains(HasSubstr(fault))) << harm;
    EXPECT_THAT(Import(harmed), FailsWith(fault));
  }
  EXPECT_EQ(Count("workloads"), 0);
}

TEST_F(AdminTest, ImportRefusesTextThatCouldNotBeSentOrShown) {
  ASSERT_OK(Add({Tried("default", 1)}));
  for (const char* text : {"'a' || char(27)", "CAST(x'ff' AS TEXT)", "'a' || char(0) || 'b'"}) {
    ASSERT_OK(database_->sqlite().Script(Cat("UPDATE workers SET machine = ", text)));
    EXPECT_THAT(Import(Snapshot()), FailsWith("workers.machine"));
  }
}

TEST_F(AdminTest, NoCorruptPageGoesUnnoticed) {
  AddSomeOfEverything();
  v1::ExportRequest request;
  *request.add_builds() = Request();
  const std::string sound = Contents(Snapshot(request));
  for (size_t page = 1024; page < sound.size(); page += 1024) {
    const std::string path =
        folder_.Write("spoiled.db", std::string(sound).replace(page, 1024, 1024, '\x55'));
    EXPECT_THAT(Faults(path), testing::Not(IsEmpty())) << page;
    EXPECT_TRUE(absl::IsInvalidArgument(Import(path).status())) << Import(path).status();
  }
  EXPECT_THAT(Faults(folder_.Write("short.db", sound.substr(0, 5000))),
              Contains(HasSubstr("damaged")));
  EXPECT_THAT(CheckDatabase(folder_ / "absent.db", rules_), FailsWith("does not exist"));
}

TEST_F(AdminTest, PruningDropsOldLosersOfEndedJobsAndShrinksTheFile) {
  AddSomeOfEverything();
  ASSERT_OK(database_->sqlite().Transaction([&] {
    for (int i = 0; i < 450; ++i) {
      Round round = {.lease = ++leases_, .trials = {Tried(std::string(500, 'x'), 2)}};
      WHET_RETURN_IF_ERROR(database_->AddRound(1, round, {130, 1}, job_));
    }
    return absl::OkStatus();
  }));
  ASSERT_OK(database_->sqlite().Run("UPDATE points SET model_round = 450"));
  const std::string answer = Answer(path_, Request());
  EXPECT_EQ(Prune(absl::ZeroDuration()).trials(), 0);
  job_.set_state(v1::Job::DONE);
  ASSERT_OK(database_->UpdateJob(job_));
  EXPECT_EQ(Prune(absl::Hours(1)).trials(), 0);

  const auto bytes_before = std::filesystem::file_size(path_);
  const v1::PruneResponse pruned = Prune(absl::ZeroDuration());
  EXPECT_EQ(pruned.trials(), 450 + 2 + 1);
  EXPECT_GT(pruned.freed_bytes(), 450 * 500);
  EXPECT_EQ(std::filesystem::file_size(path_), bytes_before - pruned.freed_bytes());
  EXPECT_EQ(Answer(path_, Request()), answer);
  EXPECT_EQ(Count("trials WHERE schedule = 'wrong'"), 1);
  EXPECT_EQ(Count("points WHERE model_round > (SELECT max(id) FROM rounds)"), 0);
  EXPECT_THAT(Faults(path_), IsEmpty());
}

}  // namespace
}  // namespace whet
