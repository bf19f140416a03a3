#include "compiler/graph/planning/plan.h"

#include <algorithm>

#include "compiler/graph/planning/dispatch.h"
#include "compiler/ir/text/text.h"
#include "compiler/schedule/space/space.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Le;
using testing::SizeIs;

Target Avx2(int threads = 1) { return ValueOf(ParseTarget("x86-64-v3", threads)); }

class DenseLayer {
 public:
  explicit DenseLayer(const std::string& rows, Dimensions dimensions = {})
      : dimensions_(std::move(dimensions)),
        partition_(ValueOf(PartitionGraph(
            ValueOf(ParseProgram(Cat("input X: f32[", rows, ", 96]\n const W: f32[64, 96]\n",
                                     "output Y[m, n]: f32[", rows,
                                     ", 64] = sum(k < 96, X[m, k] * W[n, k])"))),
            dimensions_))) {}

  std::vector<TuningPoint> Points() const { return TuningPoints(partition_, dimensions_); }

  std::vector<int64_t> PointSizes() const {
    std::vector<int64_t> sizes;
    for (const TuningPoint& point : Points()) sizes.push_back(point.sizes.at("N0"));
    return sizes;
  }

  Space SpaceAt(int64_t rows = 32) const { return {workload().program, SizesOf(rows), Avx2()}; }

  // A schedule other than the default, with its weight layout or with another.
  Schedule Alternative(bool same_layout) const {
    const Space space = SpaceAt();
    Schedule base = space.Default();
    for (const Schedule& other : space.Neighbours(base)) {
      if ((space.WeightLayout(other) == space.WeightLayout(base)) == same_layout) return other;
    }
    ADD_FAILURE() << "no such neighbour";
    return base;
  }

  Record Measured(const Schedule& schedule, double cost_us, int64_t rows = 32) const {
    return {.key = workload().key,
            .family = workload().family,
            .sizes = SizesOf(rows),
            .target = Avx2().ToString(),
            .schedule = schedule,
            .weight_layout = SpaceAt(rows).WeightLayout(schedule),
            .cost_us = cost_us};
  }

  WorkloadPlan PlanFrom(const std::vector<Record>& records, const Target& target = Avx2()) const {
    return MakePlan(partition_, dimensions_, target, records).workloads.at(0);
  }

 private:
  const Workload& workload() const { return partition_.workloads[0]; }
  Sizes SizesOf(int64_t rows) const { return dimensions_.empty() ? Sizes{} : Sizes{{"N0", rows}}; }

  Dimensions dimensions_;
  Partition partition_;
};

const Schedule& ScheduleFor(const WorkloadPlan& plan, int64_t rows) {
  return plan.variants[plan.VariantFor({{"N0", rows}})].schedule;
}

TEST(TuningPoints, ClimbAShortLadder) {
  EXPECT_THAT(DenseLayer("32").Points(), SizeIs(1));
  EXPECT_THAT(DenseLayer("M", {{"M", {{1, 512}}}}).PointSizes(), ElementsAre(1, 4, 32, 128, 512));
  EXPECT_THAT(DenseLayer("M", {{"M", {{1024, 1088}}}}).PointSizes(), ElementsAre(1024, 1088));
  EXPECT_THAT(DenseLayer("M", {{"M", {{0, 1}}}}).PointSizes(), ElementsAre(1));
  EXPECT_THAT(DenseLayer("M", {{"M", {{7, 7}}}}).PointSizes(), ElementsAre(7));
}

TEST(TuningPoints, GiveTypicalSizesMostOfTheWeight) {
  double typical = 0;
  double all = 0;
  for (const TuningPoint& point : DenseLayer("M", {{"M", {{1, 512}, {7, 77}}}}).Points()) {
    all += point.weight;
    if (point.sizes.at("N0") % 7 == 0) typical += point.weight;
  }
  EXPECT_NEAR(all, 1, 1e-9);
  EXPECT_NEAR(typical, 0.8, 1e-9);
}

TEST(TuningPoints, StayFewWithThreeRanges) {
  const Dimensions dimensions = {{"B", {{1, 16}}}, {"S", {{1, 512}}}, {"T", {{0, 2048}}}};
  const Partition partition = ValueOf(PartitionGraph(ValueOf(ParseProgram(R"(
    input Q: f32[B, S, 8]
    input K: f32[B, T, 8]
    output Y[b, i, j]: f32[B, S, T] = sum(d < 8, Q[b, i, d] * K[b, j, d]))")),
                                                     dimensions));
  std::vector<Sizes> sizes;
  for (const TuningPoint& point : TuningPoints(partition, dimensions)) sizes.push_back(point.sizes);
  EXPECT_THAT(sizes, SizeIs(Le(6)));
  EXPECT_THAT(sizes, Contains(Sizes{{"N0", 1}, {"N1", 1}, {"N2", 2048}}));
}

TEST(DivideSizes, PutsEverySizeInOneBoxAndEachLandmarkInItsOwn) {
  Random random(1);
  for (int round = 0; round < 50; ++round) {
    const auto size = [&] { return static_cast<int64_t>(random() % 9); };
    std::map<Sizes, int> variants;
    for (int i = 0; i < 6; ++i) variants.emplace(Sizes{{"a", size()}, {"b", size()}}, i % 3);
    std::vector<Landmark> landmarks;
    landmarks.reserve(variants.size());
    for (const auto& [sizes, variant] : variants) landmarks.push_back({sizes, variant});
    const auto regions = DivideSizes(landmarks, 3);
    for (int64_t i = 0; i < 100; ++i) {
      const Sizes sizes = {{"a", i / 10}, {"b", i % 10}};
      const auto inside = [&](const auto& side) {
        const int64_t value = sizes.at(side.first);
        return value >= side.second.lowest && value <= side.second.highest;
      };
      std::vector<int> owners;
      for (int variant = 0; variant < 3; ++variant) {
        for (const SymbolRanges& box : regions[variant]) {
          if (std::ranges::all_of(box, inside)) owners.push_back(variant);
        }
      }
      ASSERT_THAT(owners, SizeIs(1));
      if (variants.contains(sizes)) EXPECT_EQ(owners[0], variants.at(sizes));
    }
  }
}

TEST(MakePlan, FallsBackOnTheDefault) {
  const DenseLayer layer("32");
  const WorkloadPlan empty = layer.PlanFrom({});
  EXPECT_EQ(empty.match, Match::kDefault);
  EXPECT_EQ(empty.variants.at(0).schedule, layer.SpaceAt().Default());
  EXPECT_THAT(empty.difference, HasSubstr("no record"));
}

TEST(MakePlan, TakesTheCheapestRecordInAnyOrder) {
  const DenseLayer layer("32");
  std::vector<Record> records = {layer.Measured(layer.Alternative(true), 5),
                                 layer.Measured(layer.Alternative(false), 4)};
  records[1].generator_version = kGeneratorVersion - 1;
  for (const auto& order : {records, std::vector(records.rbegin(), records.rend())}) {
    const WorkloadPlan plan = layer.PlanFrom(order);
    EXPECT_EQ(plan.match, Match::kExact);
    EXPECT_TRUE(plan.stale);
    EXPECT_THAT(plan.difference, IsEmpty());
    EXPECT_EQ(plan.variants.at(0).schedule, records[1].schedule);
    EXPECT_EQ(plan.weight_layout, records[1].weight_layout);
    EXPECT_TRUE(plan.points.at(0).record.has_value());
  }
}

TEST(MakePlan, IgnoresRecordsThatCannotBeUsed) {
  const DenseLayer layer("32");
  std::vector<Record> records(4, layer.Measured(layer.Alternative(true), 1));
  records[0].schedule.stages.clear();
  records[1].key = "no program";
  records[2].target = "no target";
  records[3].sizes = {{"N7", 3}};
  EXPECT_EQ(layer.PlanFrom(records).match, Match::kDefault);
}

TEST(MakePlan, SaysWhatSetsANearMatchApart) {
  const DenseLayer layer("32");
  const std::vector<Record> records = {layer.Measured(layer.Alternative(true), 1)};
  const WorkloadPlan threads = layer.PlanFrom(records, Avx2(2));
  EXPECT_EQ(threads.match, Match::kNear);
  EXPECT_EQ(threads.difference, "the nearest record is for 1 thread, not 2");
  EXPECT_FALSE(threads.points.at(0).record.has_value());
  EXPECT_THAT(layer.PlanFrom(records, ValueOf(ParseTarget("aarch64"))).difference,
              HasSubstr("another target"));
  EXPECT_EQ(DenseLayer("48").PlanFrom(records).difference,
            "the nearest record is for another shape (dense 32x96x64, not dense 48x96x64)");
}

TEST(MakePlan, PutsABoundaryAtTheGeometricMeanOrWhereCostsCross) {
  const DenseLayer layer("M", {{"M", {{16, 64}}}});
  const Schedule small = layer.SpaceAt().Default();
  const Schedule large = layer.Alternative(true);
  std::vector<Record> records = {layer.Measured(small, 10, 16), layer.Measured(large, 40, 64)};
  const WorkloadPlan plan = layer.PlanFrom(records);
  EXPECT_EQ(plan.match, Match::kExact);
  EXPECT_EQ(ScheduleFor(plan, 32), small);
  EXPECT_EQ(ScheduleFor(plan, 33), large);
  EXPECT_THAT(plan.variants.back().regions, IsEmpty());

  records.push_back(layer.Measured(large, 13, 16));
  records.push_back(layer.Measured(small, 41, 64));
  const WorkloadPlan crossed = layer.PlanFrom(records);
  EXPECT_EQ(ScheduleFor(crossed, 52), small);
  EXPECT_EQ(ScheduleFor(crossed, 53), large);
}

TEST(MakePlan, IsExactOnlyIfOneLayoutHasRecordsAtAllSizes) {
  const DenseLayer layer("M", {{"M", {{16, 64}}}});
  const Schedule usual = layer.SpaceAt().Default();
  std::vector<Record> records = {layer.Measured(layer.Alternative(false), 1, 16),
                                 layer.Measured(usual, 40, 64)};
  EXPECT_EQ(layer.PlanFrom(records).match, Match::kNear);
  EXPECT_THAT(layer.PlanFrom(records).difference, HasSubstr("weight layout"));

  records.push_back(layer.Measured(usual, 10, 16));
  EXPECT_EQ(layer.PlanFrom(records).match, Match::kExact);
  EXPECT_EQ(ScheduleFor(layer.PlanFrom(records), 16), usual);
}

TEST(MakePlan, GivesUpNextToNothingAtOneSizeForAGainAtAnother) {
  const DenseLayer layer("M", {{"M", {{16, 64}}}});
  const Schedule usual = layer.SpaceAt().Default();
  const Schedule other = layer.Alternative(false);
  const auto chosen = [&](double other_us_at_64) {
    return ScheduleFor(
        layer.PlanFrom({layer.Measured(usual, 10, 16), layer.Measured(usual, 40, 64),
                        layer.Measured(other, 1, 16), layer.Measured(other, other_us_at_64, 64)}),
        64);
  };
  EXPECT_EQ(chosen(41), other);
  EXPECT_EQ(chosen(42), usual);
}

TEST(MakePlan, BorrowsOnlyWhatHasBeatenItsOwnDefault) {
  const DenseLayer layer("32");
  const auto chosen = [&](double default_cost_us) {
    Record record = layer.Measured(layer.Alternative(true), 10);
    record.target = Avx2(2).ToString();
    record.default_cost_us = default_cost_us;
    return layer.PlanFrom({record}).variants.at(0).schedule;
  };
  EXPECT_EQ(chosen(13), layer.Alternative(true));
  EXPECT_EQ(chosen(10.1), layer.SpaceAt().Default());
}

TEST(MakePlan, AnotherSizesDefaultDoesNotDecideTheLayout) {
  const DenseLayer layer("M", {{"M", {{16, 64}}}});
  Record record = layer.Measured(layer.Alternative(false), 10, 20);
  record.default_cost_us = 10;
  EXPECT_EQ(layer.PlanFrom({record}).weight_layout, layer.PlanFrom({}).weight_layout);
}

TEST(MakePlan, KeepsTheUntunedLayoutUntilAnotherIsTimedAtEverySize) {
  const DenseLayer layer("M", {{"M", {{16, 64}}}});
  const WorkloadPlan untuned = layer.PlanFrom({});
  const WorkloadPlan plan = layer.PlanFrom({layer.Measured(ScheduleFor(untuned, 64), 10, 16),
                                            layer.Measured(layer.Alternative(false), 5, 16)});
  EXPECT_EQ(plan.weight_layout, untuned.weight_layout);
}

TEST(MakePlan, KeepsOneWeightLayoutForAllSizes) {
  const DenseLayer layer("M", {{"M", {{1, 512}}}});
  const std::vector<Record> records = {layer.Measured(layer.SpaceAt().Default(), 10, 32),
                                       layer.Measured(layer.Alternative(false), 99, 512)};
  for (const WorkloadPlan& plan : {layer.PlanFrom(records), layer.PlanFrom({})}) {
    EXPECT_NE(plan.match, Match::kExact);
    EXPECT_THAT(plan.variants, SizeIs(Le(5)));
    for (const Variant& variant : plan.variants) {
      ASSERT_OK(layer.SpaceAt().Check(variant.schedule));
      EXPECT_EQ(layer.SpaceAt().WeightLayout(variant.schedule), plan.weight_layout);
    }
  }
}

}  // namespace
}  // namespace whet
