// Key version 2 of this made-up compiler writes "k" as "k'" for some models.
#include "absl/time/clock.h"
#include "database/admin/import.h"
#include "database/admin/prune.h"
#include "database/admin/snapshot.h"
#include "tests/database/database_test.h"

namespace whet {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

std::optional<KeyStem> WithoutPrime(const std::string& key, int version) {
  if (version != 1) return std::nullopt;
  return KeyStem{key.substr(0, key.find('\'')), "f", key.ends_with('\'')};
}

class AncestryTest : public DatabaseTest {
 protected:
  AncestryTest() { OpenWriter(&rules_); }

  static PointKey Descendant(const std::string& key = "k'") { return {2, key, "f", {}, "t", 1}; }

  static v1::LookupRequest Asking(const std::string& key, const std::string& family = "") {
    v1::LookupRequest request = Request(family);
    request.set_key_version(2);
    request.set_plan_key("2:model");
    request.mutable_queries(0)->set_key(key);
    return request;
  }

  static v1::LookupResponse AnswerIn(const std::string& path, const v1::LookupRequest& request) {
    return ValueOf(ValueOf(DatabaseReader::Open(path, WithoutPrime)).Lookup(request));
  }

  v1::LookupResponse Answer(const std::string& key = "k'") { return AnswerIn(path_, Asking(key)); }

  std::vector<std::string> Records(const std::string& key = "k'", const std::string& family = "") {
    std::vector<std::string> records;
    const v1::LookupResponse response = AnswerIn(path_, Asking(key, family));
    for (const v1::Record& record : response.records()) {
      records.push_back(Cat(record.key(), " ", record.schedule()));
    }
    return records;
  }

  // This is the request that `whet db export --model` makes.
  std::string Cut(const std::string& name) {
    v1::ExportRequest request;
    *request.add_builds() = Asking("k'");
    request.mutable_builds(0)->clear_plan_key();
    *request.add_builds() = Asking("");
    request.mutable_builds(1)->clear_queries();
    EXPECT_OK(WriteSnapshot(path_, request, WithoutPrime, folder_ / name));
    return folder_ / name;
  }

  std::string StartAnother() {
    database_.reset();
    std::string first = std::exchange(path_, folder_ / "another");
    OpenWriter(&rules_);
    return first;
  }

  void TuneAsVersion1() {
    ASSERT_OK(Add({Tried("default", 1), Tried("best", 0.5)}));
    ASSERT_OK(AddPlans({"best"}, 0));
  }

  void ExpectSound(const std::string& path) {
    EXPECT_THAT(ValueOf(CheckDatabase(path, rules_)), IsEmpty());
  }

  const RecordRules rules_ = {2, 1,
                              [](const PointKey& key, const std::vector<Trial>& trials) {
                                const bool bad =
                                    key.key == "k'" &&
                                    std::ranges::count(trials, "dnnl", &Trial::schedule) > 0;
                                return bad ? BadInput("not for this key") : absl::OkStatus();
                              },
                              WithoutPrime};
  Editor editor_ = [this](const auto& edit) { return edit(*database_); };
};

TEST_F(AncestryTest, AnOldRecordAnswersForItsOwnKeyAndItsDescendantWithNothingWritten) {
  TuneAsVersion1();
  database_.reset();
  const std::string before = Contents(path_);
  EXPECT_THAT(Records("k"), ElementsAre("k best"));
  EXPECT_THAT(Records("k'"), ElementsAre("k' best"));
  EXPECT_THAT(Records("other'"), IsEmpty());
  EXPECT_THAT(Records("other'", "f"), ElementsAre("k best"));
  EXPECT_EQ(Contents(path_), before);
}

TEST_F(AncestryTest, ARecordOfTodaysVersionAnswersForNoOtherKey) {
  ASSERT_OK(Add({Tried("best", 1)}, Descendant("k")));
  EXPECT_THAT(Records("k'"), IsEmpty());
  // Until a job from before the upgrade has asked for it too.
  EXPECT_THAT(History().confirmed_costs, ElementsAre(testing::Key("best")));
  EXPECT_THAT(Records("k'"), ElementsAre("k' best"));
  ExpectSound(path_);
}

TEST_F(AncestryTest, AJobGoesOnFromItsAncestorAndLeavesThatAsItWas) {
  TuneAsVersion1();
  ASSERT_OK(Add({Tried("best", 0.5), Called("dnnl", 0.7)}));
  for (int time = 0; time < 2; ++time) {
    const PointHistory history = History(Descendant());
    EXPECT_THAT(history.rounds, SizeIs(2));
    EXPECT_EQ(history.scale.unit_us, 100);
    EXPECT_THAT(history.confirmed_costs,
                ElementsAre(testing::Key("best"), testing::Key("default")));
    EXPECT_THAT(history.rivals, IsEmpty());
  }
  ASSERT_OK(Add({Tried("best", 0.5), Tried("better", 0.4)}, Descendant()));
  EXPECT_THAT(Records("k'"), ElementsAre("k' better"));
  EXPECT_THAT(Records("k"), ElementsAre("k best", "k dnnl"));
  ExpectSound(path_);
}

TEST_F(AncestryTest, AStaleAncestorAnswersBesideNewRecordsUntilItIsTimedAndSoDoesACut) {
  TuneAsVersion1();
  PointKey fresh = Descendant();
  fresh.generator_version = 2;
  ASSERT_OK(Add({Tried("default", 2), Tried("new", 1.5)}, fresh));
  EXPECT_THAT(Records(), ElementsAre("k' new", "k' best"));
  EXPECT_DOUBLE_EQ(Answer().records(1).cost_us(), 100);
  const std::string cut = Cut("cut");
  EXPECT_EQ(AnswerIn(cut, Asking("k'")).DebugString(), Answer().DebugString());
  ExpectSound(cut);

  ASSERT_OK(Add({Tried("new", 1.5), Tried("best", 1.6)}, fresh));
  EXPECT_THAT(Records(), ElementsAre("k' new"));
}

TEST_F(AncestryTest, AnAncestorAnswersAtTheSizesThatItsDescendantLacks) {
  PointKey old = Key();
  PointKey descendant = Descendant();
  for (const int size : {1, 2}) {
    old.sizes = descendant.sizes = {{"m", size}};
    ASSERT_OK(Add({Tried(Cat("old", size), 1)}, old));
  }
  ASSERT_OK(Add({Tried("old2", 1), Tried("new", 0.5)}, descendant));
  EXPECT_THAT(Records(), ElementsAre("k' new", "k' old1"));
}

TEST_F(AncestryTest, AScheduleFoundWrongDoesNotComeBackFromAnAncestorOrItsPlan) {
  ASSERT_OK(Add({Tried("racy", 1)}));
  ASSERT_OK(AddPlans({"racy"}, 0));
  ASSERT_OK(Add({Tried("racy", 0, v1::Measurement::WRONG_RESULT)}, Descendant()));
  EXPECT_THAT(Records(), IsEmpty());
  EXPECT_THAT(Answer().earlier_plans(), IsEmpty());
  ExpectSound(path_);
}

TEST_F(AncestryTest, AnEarlierPlanIsOfferedUntilOneIsDroppedUnderTheNewKey) {
  TuneAsVersion1();
  ASSERT_THAT(Answer().earlier_plans(), SizeIs(1));
  EXPECT_EQ(Answer().earlier_plans(0).records(0).key(), "k'");
  EXPECT_THAT(Answer("other").earlier_plans(), IsEmpty());
  EXPECT_EQ(AnswerIn(Cut("before"), Asking("k'")).DebugString(), Answer().DebugString());

  ASSERT_OK(database_->DropPlan("2:model", "t"));
  ASSERT_OK(PruneDatabase(absl::InfiniteFuture(), editor_));
  EXPECT_THAT(Answer().earlier_plans(), IsEmpty());
  EXPECT_EQ(AnswerIn(Cut("after"), Asking("k'")).DebugString(), Answer().DebugString());
  EXPECT_TRUE(Lookup().has_plan());
  ExpectSound(path_);
  ExpectSound(folder_ / "after");
}

TEST_F(AncestryTest, AnImportBringsOldRecordsAndPlans) {
  TuneAsVersion1();
  const std::string old = StartAnother();
  EXPECT_EQ(ValueOf(ImportDatabase(old, rules_, editor_)).ShortDebugString(), "added: 1 plans: 1");
  EXPECT_THAT(Records(), ElementsAre("k' best"));
  EXPECT_THAT(Answer().earlier_plans(), SizeIs(1));
}

TEST_F(AncestryTest, AnImportedAncestorBecomesARivalOfItsDescendantOnce) {
  TuneAsVersion1();
  const std::string old = StartAnother();
  ASSERT_OK(Add({Tried("ours", 1)}, Descendant()));
  EXPECT_EQ(ValueOf(ImportDatabase(old, rules_, editor_)).rivals(), 1);
  EXPECT_EQ(ValueOf(ImportDatabase(old, rules_, editor_)).rivals(), 0);
  EXPECT_THAT(Records(), ElementsAre("k' ours"));
  const std::vector<RivalPoint> points = ValueOf(FindRivalPoints(*database_, rules_));
  ASSERT_THAT(points, SizeIs(1));
  EXPECT_EQ(points[0].point.key, "k'");
  EXPECT_THAT(points[0].rivals, ElementsAre("best"));
}

TEST_F(AncestryTest, AnInheritanceThatIsCutShortLeavesNoTrace) {
  TuneAsVersion1();
  ASSERT_OK(database_->sqlite().Script(
      "CREATE TEMP TRIGGER fail BEFORE INSERT ON confirmed WHEN NEW.schedule = 'best' "
      "BEGIN SELECT RAISE(ABORT, 'cut short'); END"));
  EXPECT_THAT(database_->OpenPoints({Descendant()}), FailsWith("cut short"));
  EXPECT_THAT(Records(), ElementsAre("k' best"));
  ASSERT_OK(database_->sqlite().Script("DROP TRIGGER fail"));
  EXPECT_THAT(History(Descendant()).confirmed_costs, SizeIs(2));
}

}  // namespace
}  // namespace whet
