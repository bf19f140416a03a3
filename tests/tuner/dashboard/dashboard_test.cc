#include "tuner/dashboard/dashboard.h"

#include <nlohmann/json.hpp>

#include "compiler/schedule/schedule.h"
#include "database/browse.h"
#include "database/database.h"
#include "tests/compiler/schedule/workloads.h"
#include "tests/status_matchers.h"
#include "tests/temporary_folder.h"

namespace whet {
namespace {

using nlohmann::json;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr char kGenericTarget[] = "x86-64-v4,l1=32768,l2=1048576,threads=2";
constexpr char kDenseSchedule[] =
    "llvm direct | own vector=1x16 registers=6,4 tile=0,2 tile_order=0,1 order=1,0";

Trial Confirmed(const std::string& schedule, double cost, const std::string& backend = "llvm") {
  Trial trial{.schedule = schedule,
              .cost = cost,
              .backend = backend,
              .implementation = "direct",
              .weight_layout = "plain"};
  trial.measurement.set_outcome(v1::Measurement::OK);
  trial.measurement.set_fully_checked(true);
  trial.measurement.add_samples_us(1);
  return trial;
}

PointKey Labelled(const std::string& label, const std::string& key) {
  return {.key_version = 1,
          .key = key,
          .family = "family",
          .sizes = {{"M", 12}},
          .target = kGenericTarget,
          .generator_version = kGeneratorVersion,
          .label = label};
}

class DashboardTest : public testing::Test {
 protected:
  DashboardTest() { job_.set_id(ValueOf(database_->AddJob(nullptr, job_))); }

  int64_t Add(const PointKey& key, const std::vector<Trial>& trials = {Confirmed("a b", 0.5)}) {
    const int64_t point = ValueOf(database_->OpenPoints({key}))[0].id;
    const Round round{.lease = ++leases_, .confirm = true, .unit_us = 100, .trials = trials};
    EXPECT_OK(database_->AddRound(point, round, {.unit_us = 100, .default_cost = 1}, job_));
    return point;
  }

  // The labels on each page, to the end.
  std::vector<std::string> Pages(BrowseQuery query) {
    std::vector<std::string> pages;
    do {
      const BrowsePage page = ValueOf(BrowsePoints(path_, query));
      pages.emplace_back();
      for (const BrowsedPoint& point : page.points) pages.back() += point.label + ";";
      query.before = page.next;
    } while (query.before > 0);
    return pages;
  }

  absl::StatusOr<Page> Get(const std::string& path,
                           const std::map<std::string, std::string>& query = {}) {
    return DashboardPage(path_, [&] { return status_; }, path, query);
  }

  json Point(int64_t id, int64_t trial = 0) {
    return json::parse(ValueOf(Get("/api/point", {{"id", Cat(id)}, {"trial", Cat(trial)}})).body);
  }

  TemporaryFolder folder_;
  std::string path_ = folder_ / "records.db";
  std::unique_ptr<Database> database_ = ValueOf(Database::Open(path_));
  v1::Job job_;
  v1::StatusResponse status_;
  uint64_t leases_ = 0;
};

TEST_F(DashboardTest, PagesRunFromTheNewestAndEndWithoutAnEmptyOne) {
  EXPECT_THAT(Pages({}), ElementsAre(""));
  for (const char* name : {"a", "b", "c", "d"}) Add(Labelled(name, name));
  EXPECT_THAT(Pages({.page_size = 2}), ElementsAre("d;c;", "b;a;"));
  EXPECT_THAT(Pages({.page_size = 3}), ElementsAre("d;c;b;", "a;"));
}

TEST_F(DashboardTest, ASearchTakesBoundedStepsAndMissesNothing) {
  Add(Labelled("old", "old"));
  std::vector<PointKey> unmeasured;
  for (int i = 0; i < 1000; ++i) unmeasured.push_back(Labelled("unmeasured", Cat(i)));
  ASSERT_OK(database_->OpenPoints(unmeasured));
  Add(Labelled("new", "new"));
  EXPECT_THAT(Pages({.most_examined = 256}), ElementsAre("new;", "", "", "old;"));
}

TEST_F(DashboardTest, EveryWordMustOccurAndNoCharacterIsSpecial) {
  Add(Labelled("conv 3x3 56x56", "input X"));
  Add(Labelled("conv 1x1 56x56", "100% it's"));
  EXPECT_THAT(Pages({.words = " 56x56  CONV threads=2 m=12"}),
              ElementsAre("conv 1x1 56x56;conv 3x3 56x56;"));
  EXPECT_THAT(Pages({.words = "conv 3x3 input"}), ElementsAre("conv 3x3 56x56;"));
  EXPECT_THAT(Pages({.words = "% '"}), ElementsAre("conv 1x1 56x56;"));
  EXPECT_THAT(Pages({.words = "c_nv"}), ElementsAre(""));
}

TEST_F(DashboardTest, APointIsListedWithItsFastestMatchingRecord) {
  Add(Labelled("", "key"),
      {Confirmed("a a", 0.9), Confirmed("b b", 0.5), Confirmed("c c", 0.75, "dnnl")});
  const BrowsedPoint any = ValueOf(BrowsePoints(path_, {})).points.at(0);
  EXPECT_EQ(any.label, "family");
  EXPECT_EQ(any.best.cost_us(), 50);
  EXPECT_EQ(any.best.default_cost_us(), 100);
  EXPECT_EQ(ValueOf(BrowsePoints(path_, {.words = "dnnl"})).points.at(0).best.cost_us(), 75);
}

TEST_F(DashboardTest, AListedPointSaysWhatItTakesAndGives) {
  Add(Labelled("unreadable", "<b>"));
  Add(Labelled("dense", kDenseText));
  const json points = json::parse(ValueOf(Get("/api/records")).body)["points"];
  ASSERT_EQ(points.size(), 2);
  EXPECT_EQ(points[0]["signature"], "f32[M, 768] -> f32[M, 389]");
  EXPECT_EQ(points[1]["signature"], "");
}

TEST_F(DashboardTest, EachRecordOfAPointHasItsLoopNest) {
  const int64_t id = Add(Labelled("dense", kDenseText),
                         {Confirmed(kDenseSchedule, 0.5), Confirmed("dnnl matmul", 0.75, "dnnl")});
  const json point = Point(id);
  EXPECT_THAT(point["loop_nest"].get<std::string>(), HasSubstr("register tile i0:6, i1:64"));
  EXPECT_EQ(point["operations"], 2 * 12 * 389 * 768);
  ASSERT_EQ(point["records"].size(), 2);
  EXPECT_THAT(Point(id, point["records"][1]["trial"])["loop_nest"].get<std::string>(),
              HasSubstr("call dnnl matmul"));
}

TEST_F(DashboardTest, ARecordThatCannotBeReadIsStillShown) {
  PointKey unsized = Labelled("no size", kDenseText);
  unsized.sizes.clear();
  for (const int64_t id : {
           Add(Labelled("bad key", "<b>\xff"), {Confirmed(kDenseSchedule, 1)}),
           Add(unsized, {Confirmed(kDenseSchedule, 1)}),
           Add(Labelled("bad schedule", kDenseText), {Confirmed("llvm direct | own order=9", 1)}),
       }) {
    const json point = Point(id);
    EXPECT_THAT(point["problem"].get<std::string>(), testing::Not(IsEmpty()));
    EXPECT_EQ(point["records"].size(), 1);
  }
}

TEST_F(DashboardTest, BadRequestsAreToldApart) {
  EXPECT_TRUE(absl::IsInvalidArgument(Get("/api/records", {{"before", "-1"}}).status()));
  EXPECT_TRUE(absl::IsInvalidArgument(Get("/api/point", {{"id", "x"}}).status()));
  EXPECT_TRUE(absl::IsNotFound(Get("/api/point", {{"id", "7"}}).status()));
  for (const char* path : {"", "/api", "/../main.js", "/missing.js"}) {
    EXPECT_TRUE(absl::IsNotFound(Get(path).status())) << path;
  }
  EXPECT_EQ(ValueOf(Get("/")).content_type, "text/html; charset=utf-8");
}

TEST_F(DashboardTest, TheStatusSaysWhyWorkWaits) {
  status_.set_paused("the disk is full");
  status_.add_jobs()->set_message("no worker can run aarch64");
  status_.add_workers()->set_set_aside("it is noisy");
  const json status = json::parse(ValueOf(Get("/api/status")).body);
  EXPECT_EQ(status["paused"], "the disk is full");
  EXPECT_EQ(status["jobs"][0]["message"], "no worker can run aarch64");
  EXPECT_EQ(status["workers"][0]["set_aside"], "it is noisy");
}

}  // namespace
}  // namespace whet
