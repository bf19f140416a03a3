#include "compiler/graph/planning/graph_plan.h"

#include <random>

#include "compiler/backends/backends.h"
#include "compiler/graph/planning/losers.h"
#include "compiler/ir/text/text.h"
#include "compiler/schedule/space/space.h"
#include "tests/compiler/graph/random_graph.h"
#include "tests/compiler/graph/random_network.h"
#include "tests/compiler/graph/run_partition.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;

constexpr char kTwoConvolutions[] = R"(
  input X: f32[1, 32, 8, 8]
  const V: f32[32, 32, 3, 3]
  const W: f32[48, 32, 3, 3]
  let H[n, c, y, x]: f32[1, 32, 8, 8] =
      max(sum(k < 32, r < 3, s < 3, pad(X[n, k, y + r - 1, x + s - 1], 0) * V[c, k, r, s]), 0)
  output Y[n, c, y, x]: f32[1, 48, 8, 8] =
      sum(k < 32, r < 3, s < 3, pad(H[n, k, y + r - 1, x + s - 1], 0) * W[c, k, r, s]))";

// Each layer reads all before it, as in DenseNet.
constexpr char kDenseBlock[] = R"(
  input X: f32[1, 4, 3, 5]
  const U: f32[4, 4]
  const V: f32[6, 4]
  const W: f32[2, 10]
  const Z: f32[3, 12]
  let A[n, c, y, x]: f32[1, 4, 3, 5] = sum(k < 4, X[n, k, y, x] * U[c, k])
  let B[n, c, y, x]: f32[1, 6, 3, 5] = sum(k < 4, A[n, k, y, x] * V[c, k])
  let AB[n, c, y, x]: f32[1, 10, 3, 5] = when(c < 4, A[n, c, y, x], B[n, c - 4, y, x])
  let C[n, c, y, x]: f32[1, 2, 3, 5] = sum(k < 10, AB[n, k, y, x] * W[c, k])
  let ABC[n, c, y, x]: f32[1, 12, 3, 5] = when(c < 10, AB[n, c, y, x], C[n, c - 10, y, x])
  output Y[n, c, y, x]: f32[1, 3, 3, 5] = sum(k < 12, ABC[n, k, y, x] * Z[c, k]))";

class GraphPlanning : public testing::Test {
 protected:
  void Load(const std::string& text, const std::vector<std::string>& backends = {},
            const std::vector<std::string>& layouts = {}) {
    graph_ = ValueOf(ParseProgram(text));
    alternatives_ =
        ValueOf(FindAlternatives(graph_, {}, ValueOf(MakeScope(backends, layouts, target_))));
  }

  // A record for every workload and implementation.
  Evidence MadeUp(const std::function<double(const Workload&, const Schedule&)>& cost_us) const {
    Evidence evidence;
    for (const Workload& workload : alternatives_.workloads) {
      for (const Schedule& schedule : workload.backend == "llvm"
                                          ? Space(workload.program, {}, target_).Defaults()
                                          : LibrarySchedules(workload.program, workload.backend)) {
        evidence.records.push_back({workload.key,
                                    workload.family,
                                    {},
                                    target_.ToString(),
                                    schedule,
                                    "",
                                    cost_us(workload, schedule)});
      }
    }
    return evidence;
  }

  // For each step, "BACKEND IMPLEMENTATION LAYOUT".
  std::vector<std::string> Choices(const Evidence& evidence) const {
    const GraphPlan chosen = PlanGraph(alternatives_, target_, evidence);
    EXPECT_TRUE(ComputesTheSame(graph_, chosen.partition));
    std::vector<std::string> choices;
    for (const Step& step : chosen.partition.steps) {
      const Schedule& schedule = chosen.plan.workloads[step.workload].variants[0].schedule;
      choices.push_back(Cat(schedule.backend, " ",
                            schedule.backend == "llvm" ? schedule.implementation : "call", " ",
                            chosen.partition.workloads[step.workload].layout));
    }
    return choices;
  }

  // 100 for a convolution in generated code by the direct method, and more for any other way.
  static double Usual(const Workload& workload, const Schedule& schedule) {
    if (workload.label.starts_with("convert")) return 10;
    return schedule.backend == "llvm" && schedule.implementation == "direct" ? 100 : 120;
  }

  const Target target_ = ValueOf(ParseTarget("x86-64-v4"));
  Program graph_;
  Alternatives alternatives_;
};

TEST_F(GraphPlanning, KeepsTheDefaultWhenNothingIsClearlyBetter) {
  Load(kTwoConvolutions, {"llvm", "dnnl"});
  EXPECT_THAT(Choices(MadeUp(Usual)),
              ElementsAre("llvm direct first to last", "llvm direct last to first"));
}

TEST_F(GraphPlanning, CostsFlipTheImplementation) {
  Load(kTwoConvolutions);
  for (const std::string name : {"matmul", "winograd2", "winograd4"}) {
    const Evidence evidence = MadeUp([&](const Workload& workload, const Schedule& schedule) {
      return schedule.implementation == name ? 50 : Usual(workload, schedule);
    });
    EXPECT_THAT(Choices(evidence), Each(testing::StartsWith("llvm " + name)));
  }
}

TEST_F(GraphPlanning, CostsFlipTheLayoutOnceThatPaysForItsConversions) {
  Load(kTwoConvolutions);
  const auto blocked_at = [&](double us) {
    return Choices(MadeUp([&](const Workload& workload, const Schedule& schedule) {
      return workload.layout == "blocked" && schedule.implementation == "direct"
                 ? us
                 : Usual(workload, schedule);
    }));
  };
  EXPECT_THAT(blocked_at(92),
              ElementsAre("llvm direct first to last", "llvm direct last to first"));
  EXPECT_THAT(blocked_at(80), ElementsAre("llvm direct first to blocked", "llvm direct blocked",
                                          "llvm direct blocked", "llvm direct blocked to first"));
}

TEST_F(GraphPlanning, CostsFlipTheBackendOfEachGroupByItself) {
  Load(kTwoConvolutions, {"llvm", "dnnl"});
  const Evidence evidence = MadeUp([&](const Workload& workload, const Schedule& schedule) {
    const bool second = workload.label.ends_with("->48");
    return schedule.backend == "dnnl" && second && workload.layout == "last"
               ? 50
               : Usual(workload, schedule);
  });
  EXPECT_THAT(Choices(evidence), ElementsAre("llvm direct first to last", "dnnl call last",
                                             "llvm direct last to first"));
}

TEST_F(GraphPlanning, GeneratesCodeThatWasNotAskedForOnlyWhereTheLibraryFails) {
  Load(kTwoConvolutions, {"dnnl"});
  const auto calls = [&](const Evidence& evidence) {
    return std::ranges::count_if(Choices(evidence),
                                 [](const std::string& c) { return c.starts_with("dnnl"); });
  };
  EXPECT_EQ(calls({}), 2);
  Evidence evidence = MadeUp(Usual);
  EXPECT_EQ(calls(evidence), 2);
  const auto failed = [](const Record& record) {
    return record.schedule.backend == "dnnl" && record.family.ends_with("->48");
  };
  std::ranges::copy_if(evidence.records, std::back_inserter(evidence.refuted), failed);
  std::erase_if(evidence.records, failed);
  EXPECT_EQ(calls(evidence), 1);
}

TEST_F(GraphPlanning, GivesALibraryAsMuchOfAnEpilogueAsItTakes) {
  Load(R"(
    input X: f32[5, 8]
    const W: f32[8, 7]
    const B: f32[7]
    output Y[m, n]: f32[5, 7] = sin(sum(k < 8, X[m, k] * W[k, n]) + B[n]))",
       {"blas"});
  const Partition partition = PlanGraph(alternatives_, target_, {}).partition;
  ASSERT_THAT(partition.workloads, SizeIs(2));
  EXPECT_EQ(partition.workloads[0].backend, "blas");
  EXPECT_THAT(partition.workloads[0].key, testing::HasSubstr("+ w1[i1]"));
  EXPECT_THAT(partition.workloads[1].key, testing::HasSubstr("sin(x0[i0])"));
  EXPECT_TRUE(ComputesTheSame(graph_, partition));
}

TEST_F(GraphPlanning, AStoredPlanHoldsAgainstCheaperRecordsUnlessItIsBroken) {
  Load(kTwoConvolutions);
  Evidence evidence = MadeUp([&](const Workload& workload, const Schedule& schedule) {
    return workload.layout == "first" && schedule.implementation == "matmul"
               ? 1
               : Usual(workload, schedule);
  });
  evidence.stored_plan = {DefaultCover(alternatives_), MadeUp(Usual).records};
  EXPECT_EQ(Choices(evidence), Choices(MadeUp(Usual)));
  evidence.stored_plan->cover.push_back(1 << 20);
  EXPECT_THAT(Choices(evidence), Each("llvm matmul first"));
  evidence.stored_plan = {DefaultCover(alternatives_), {}};
  EXPECT_THAT(Choices(evidence), Each("llvm matmul first"));
}

TEST_F(GraphPlanning, RecordsThatCannotServeTogetherDoNotDisplaceATunedPlan) {
  graph_ = ValueOf(ParseProgram(R"(
    input X: f32[M, 8]
    const W: f32[7, 8]
    output Y[m, n]: f32[M, 7] = sum(k < 8, X[m, k] * W[n, k]))"));
  alternatives_ = ValueOf(FindAlternatives(graph_, {{"M", {{1, 64}, {}}}},
                                           ValueOf(MakeScope({"llvm", "dnnl"}, {}, target_))));
  Evidence evidence;
  for (const TuningPoint& point : alternatives_.points) {
    const Workload& workload = alternatives_.workloads[point.workload];
    Record record{workload.key, workload.family, point.sizes, target_.ToString()};
    if (workload.backend == "llvm") {
      record.schedule = Space(workload.program, alternatives_.points[0].sizes, target_).Default();
      record.cost_us = 100;
    } else {  // The two ways to call the library take turns.
      record.schedule = LibrarySchedules(workload.program, "dnnl").at(evidence.records.size() % 2);
      record.cost_us = 1;
    }
    evidence.records.push_back(record);
  }
  const GraphPlan chosen = PlanGraph(alternatives_, target_, evidence);
  EXPECT_EQ(chosen.partition.workloads.at(0).backend, "llvm");
  EXPECT_EQ(chosen.plan.workloads.at(0).match, Match::kExact);
}

TEST_F(GraphPlanning, AnOptionThatReadsTwoLayoutsIsNamedAfterTheOneItConverts) {
  Load(R"(
    input X: f32[1, 4, 3, 5]
    const U: f32[4, 4]
    let A[n, c, y, x]: f32[1, 4, 3, 5] = sum(k < 4, X[n, k, y, x] * U[c, k])
    let XA[n, c, y, x]: f32[1, 8, 3, 5] = when(c < 4, X[n, c, y, x], A[n, c - 4, y, x])
    output Y[n, c, y, x]: f32[1, 8, 3, 5] = exp(XA[n, c, y, x]))");
  EXPECT_THAT(Choices({}), ElementsAre("llvm direct first to last", "llvm direct last to first"));
}

TEST_F(GraphPlanning, SaysWhatLostAndByHowMuch) {
  Load(kTwoConvolutions);
  std::vector<double> points_us;
  const Evidence evidence = MadeUp(Usual);
  for (const Record* record : BestRecords(alternatives_, target_, evidence.records)) {
    points_us.push_back(record->cost_us);
  }
  const Cover cover = DefaultCover(alternatives_);
  std::map<std::string, double> extra_us;
  for (const Loser& loser :
       LosersTo(alternatives_, OptionTimes(alternatives_, points_us), cover, cover[1])) {
    extra_us.emplace(DescribeOption(alternatives_, loser.option), loser.extra_us);
  }
  EXPECT_EQ(extra_us.at("llvm, layout last"), 10);
  EXPECT_EQ(extra_us.at("llvm, layout blocked"), 20);
}

TEST_F(GraphPlanning, OverlappingConcatenationsShareOneBuffer) {
  Load(kDenseBlock);
  const Partition partition = PlanGraph(alternatives_, target_, {}).partition;
  EXPECT_THAT(partition.steps, SizeIs(4));
  EXPECT_THAT(partition.whole_bytes, ElementsAre(testing::Pair("ABC", 12 * 15 * 4)));
  const auto place = [&](const std::string& name) {
    const Part& part = partition.parts.at(name);
    return std::vector{part.offset, part.row, part.row_stride};
  };
  EXPECT_THAT(place("B"), ElementsAre(4, 6, 12));
  EXPECT_THAT(place("AB"), ElementsAre(0, 10, 12));
  EXPECT_TRUE(ComputesTheSame(graph_, partition));
}

TEST_F(GraphPlanning, ALibraryNeverWritesAStridedTensor) {
  Load(kDenseBlock, {"dnnl"});
  const Partition partition = PlanGraph(alternatives_, target_, {}).partition;
  for (const auto& [name, part] : partition.parts) EXPECT_EQ(part.row_stride, 0) << name;
  EXPECT_TRUE(ComputesTheSame(graph_, partition));
}

TEST_F(GraphPlanning, CostsFlipTheFormOfAConcatenation) {
  Load(kDenseBlock);
  const auto kinds = [&](double fused_us) {
    std::vector<double> costs;
    for (const Option& option : alternatives_.options) {
      costs.push_back(option.kind == Option::Kind::kGathering ? fused_us : option.step ? 100 : 0);
    }
    return std::ranges::count(FastestCover(alternatives_, costs, DefaultCover(alternatives_)),
                              Option::Kind::kInPlace,
                              [&](int i) { return alternatives_.options[i].kind; });
  };
  EXPECT_EQ(kinds(110), 2);
  EXPECT_EQ(kinds(80), 0);
}

TEST_F(GraphPlanning, KeepsToOneLayoutIfTold) {
  Load(kTwoConvolutions, {}, {"blocked"});
  const Partition partition = PlanGraph(alternatives_, target_, {}).partition;
  ASSERT_THAT(partition.workloads, SizeIs(2));
  EXPECT_EQ(partition.workloads[0].layout, "first to blocked");
  EXPECT_EQ(partition.workloads[1].layout, "blocked to first");
}

TEST_F(GraphPlanning, ThePlanKeyIgnoresNamesButNotBackends) {
  Load(kTwoConvolutions);
  const std::string key = PlanKey(alternatives_);
  std::string renamed = kTwoConvolutions;
  std::ranges::replace(renamed, 'H', 'Z');
  Load(renamed);
  EXPECT_EQ(PlanKey(alternatives_), key);
  Load(renamed, {"llvm", "dnnl"});
  EXPECT_NE(PlanKey(alternatives_), key);
}

Cover RandomCover(const Alternatives& alternatives, std::mt19937& random) {
  std::vector<double> costs;
  for (const Option& option : alternatives.options) costs.push_back(option.step ? random() % 9 : 0);
  return CheapestCover(alternatives.problem, costs).value_or(Cover());
}

TEST(Alternatives, EveryCoverOfANetworkComputesTheSame) {
  std::set<Option::Kind> kinds;
  for (int seed = 0; seed < 80; ++seed) {
    const Program graph = ValueOf(ParseProgram(RandomNetwork(seed, 8, 2)));
    const Scope scope{.backends = {"blas", "dnnl", "llvm"}, .block = 2};
    const Alternatives alternatives = ValueOf(FindAlternatives(graph, {{"B", {{1, 3}}}}, scope));
    std::mt19937 random(seed);
    for (int round = 0; round < 4; ++round) {
      const Cover cover = RandomCover(alternatives, random);
      for (const int option : cover) kinds.insert(alternatives.options[option].kind);
      ASSERT_TRUE(ComputesTheSame(graph, PartitionOf(alternatives, cover), {{"B", 1 + round % 3}}))
          << "seed " << seed;
    }
  }
  EXPECT_THAT(kinds, SizeIs(5));
}

TEST(Alternatives, EveryCoverOfAnyGraphComputesTheSame) {
  const Dimensions dimensions = {{"M", {{1, 3}}}, {"N", {{1, 3}}}};
  for (int seed = 0; seed < 700; ++seed) {
    const Program graph = RandomGraph(seed);
    const Alternatives alternatives = ValueOf(FindAlternatives(graph, dimensions, {.block = 2}));
    std::mt19937 random(seed);
    ASSERT_TRUE(ComputesTheSame(graph, PartitionOf(alternatives, RandomCover(alternatives, random)),
                                {{"M", 1 + seed % 3}, {"N", 2}}))
        << "seed " << seed;
  }
}

TEST(MakeScope, RefusesAnUnknownBackend) {
  EXPECT_THAT(MakeScope({"llvm", "metal"}, {}, HostTarget()), FailsWith("no backend 'metal'"));
  EXPECT_THAT(ValueOf(MakeScope({}, {}, HostTarget())).Libraries(), IsEmpty());
}

}  // namespace
}  // namespace whet
