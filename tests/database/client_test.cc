#include "whet/client.h"

#include <atomic>
#include <thread>

#include "absl/strings/str_replace.h"
#include "compiler/graph/partition.h"
#include "compiler/ir/text/text.h"
#include "compiler/schedule/space/space.h"
#include "database/check.h"
#include "proto/rpc.h"
#include "proto/schedules.grpc.pb.h"
#include "tests/database/database_test.h"
#include "tuner/service/admin_rules.h"
#include "tuner/service/handlers.h"

namespace whet {
namespace {

using ::testing::HasSubstr;
using Kind = Client::Match;

constexpr char kLayer[] = R"(
  input X: f32[M, 40]
  const W: f32[24, 40]
  output Y[m, n]: f32[M, 24] = sum(k < 40, X[m, k] * W[n, k])
)";
constexpr char kLayerRenamed[] = R"(
  # The same.
  const weights: f32[24, Depth]
  input rows: f32[Batch, Depth]
  output out[i, j]: f32[Batch, 24] = sum(d < Depth, weights[j, d] * rows[i, d])
)";

class ClientTest : public DatabaseTest {
 protected:
  ClientTest() { OpenWriter(); }

  // Stores a record of kLayer that costs 50 us, as tuning `rows` would, and returns its schedule.
  std::string Tune(int64_t rows, const Target& target, bool varying = false) {
    const Program program = ValueOf(ParseProgram(kLayer));
    const Partition partition =
        ValueOf(varying ? PartitionGraph(program, {{"M", {{1, 64}}}})
                        : PartitionGraph(Specialize(program, {{"M", rows}}), {}));
    workload_ = partition.workloads.at(0);
    Sizes sizes;
    for (const auto& [name, extent] : partition.steps[0].sizes) sizes[name] = rows;
    const Space space(workload_.program, sizes, target);
    const Schedule schedule = space.Sample(random_);
    Trial trial = Tried(schedule.ToString(), 0.5);
    trial.implementation = schedule.implementation;
    trial.weight_layout = space.WeightLayout(schedule);
    EXPECT_OK(Add({trial}, {kKeyVersion, workload_.key, workload_.family, sizes, target.ToString(),
                            kGeneratorVersion}));
    return trial.schedule;
  }

  Client::Answer Ask(const Client::Query& query) const {
    const Client::Result result = Client::OpenFile(path_).Find({query});
    WHET_CHECK(result.ok() && result.answers.size() == 1, result.message);
    return result.answers[0];
  }

  Workload workload_;
  Random random_{3};
};

TEST_F(ClientTest, TextWithAnyNamesFindsItsRecordAndSoDoesTheKey) {
  const std::string schedule = Tune(13, HostTarget(2));
  const Client::Answer answer = Ask({kLayerRenamed, {{"Batch", 13}, {"Depth", 40}}, "host", 2});
  EXPECT_EQ(answer.match, Kind::kExact);
  EXPECT_EQ(answer.key, workload_.key);
  EXPECT_EQ(answer.schedule, schedule);
  EXPECT_NE(answer.weight_layout, "");
  EXPECT_EQ(answer.best_us, 50);
  EXPECT_EQ(answer.record->default_us, 100);
  EXPECT_EQ(answer.record->machine, "machine");
  EXPECT_EQ(Ask({workload_.key, {}, HostTarget(2).ToString()}).match, Kind::kExact);
}

TEST_F(ClientTest, AMissGetsALegalScheduleAndSaysWhy) {
  const Client::Answer nothing = Ask({kLayer, {{"M", 13}}});
  EXPECT_EQ(nothing.match, Kind::kDefault);
  EXPECT_THAT(nothing.difference, HasSubstr("no record"));
  EXPECT_FALSE(nothing.record);

  Tune(13, HostTarget(2));
  const Client::Answer threads = Ask({kLayer, {{"M", 13}}});
  EXPECT_EQ(threads.match, Kind::kNear);
  EXPECT_EQ(threads.difference, "the nearest record is for 2 threads, not 1");
  EXPECT_EQ(threads.best_us, 0);
  EXPECT_EQ(threads.record->target, HostTarget(2).ToString());

  const Client::Answer shape = Ask({kLayer, {{"M", 20}}, "aarch64"});
  EXPECT_THAT(shape.difference, HasSubstr("another shape"));
  for (const Client::Answer& answer : {nothing, threads, shape}) {
    const Space space(ValueOf(ParseProgram(answer.key)), answer.sizes,
                      ValueOf(ParseTarget(answer.target)));
    EXPECT_OK(space.Check(ValueOf(ParseSchedule(answer.schedule))));
  }
}

TEST_F(ClientTest, ASymbolFindsWhatWasTunedOverARangeAndMayBeLeftOut) {
  Tune(4, HostTarget(), /*varying=*/true);
  const std::string schedule = Tune(16, HostTarget(), /*varying=*/true);
  EXPECT_EQ(Ask({kLayerRenamed, {{"Batch", 16}, {"Depth", 40}}}).schedule, schedule);
  const Client::Answer between = Ask({kLayer, {{"M", 12}}});
  EXPECT_EQ(between.match, Kind::kNear);
  EXPECT_EQ(between.record->sizes.begin()->second, 16);
  const Client::Result all = Client::OpenFile(path_).Find({{kLayer}, {workload_.key}});
  ASSERT_EQ(all.answers.size(), 4) << all.message;
  EXPECT_EQ(all.answers[3].query, 1);
  EXPECT_EQ(all.answers[3].schedule, schedule);
}

TEST_F(ClientTest, WithNoTargetOneThatHasTheRecordAnswers) {
  Tune(13, ValueOf(ParseTarget("aarch64", 4)));
  EXPECT_EQ(Ask({kLayer, {{"M", 13}}, ""}).match, Kind::kExact);
  EXPECT_EQ(Ask({kLayer, {{"M", 13}}, "", 2}).match, Kind::kNear);
  Tune(13, HostTarget(2));
  EXPECT_EQ(Ask({kLayer, {{"M", 13}}, ""}).target, HostTarget(2).ToString());
}

TEST_F(ClientTest, ABadQueryIsNamed) {
  const Client client = Client::OpenFile(path_);
  const std::vector<std::pair<Client::Query, std::string>> cases = {
      {{"input X: f32[4"}, "query 1: 1:"},
      {{""}, "no `output`"},
      {{"input X: f32[4] output Y[i]: f32[4] = X[i + 1]"}, "X"},
      {{kLayer}, "give a size"},
      {{kLayerRenamed, {{"Batch", 3}}}, "Depth"},
      {{kLayer, {{"N", 3}}}, "no symbol 'N'"},
      {{kLayer, {{"M", -1}}}, "a size must be"},
      {{kLayer, {{"M", 3}}, "z80"}, "unknown target"},
      {{kLayer, {{"M", 3}}, "host", -1}, "threads must be"}};
  for (const auto& [query, reason] : cases) {
    const Client::Result result = client.Find({{kLayer, {{"M", 1}}}, query});
    EXPECT_EQ(result.error, Client::Error::kBadInput) << reason;
    EXPECT_THAT(result.message, HasSubstr(reason));
  }
  EXPECT_THAT(Client::OpenFile(folder_ / "absent.db").Find({}).message, HasSubstr("not exist"));
  EXPECT_EQ(Client::Connect("nonsense").Find({}).error, Client::Error::kBadInput);
  EXPECT_EQ(client.Find({{kLayer}}, std::chrono::seconds(0)).error, Client::Error::kTimedOut);
}

// Counts calls, and holds back a batch of one until its caller has given up.
class CountingService final : public v1::Schedules::Service {
 public:
  grpc::Status Find(grpc::ServerContext* context, const v1::FindRequest* request,
                    v1::FindResponse* response) override {
    ++calls;
    while (request->queries_size() == 1 && !context->IsCancelled()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return real->Find(context, request, response);
  }

  v1::Schedules::Service* real = nullptr;
  std::atomic<int> calls = 0;
};

TEST_F(ClientTest, ABatchIsOneCallToTheDaemonAndKeepsItsDeadline) {
  const std::string schedule = Tune(13, HostTarget());
  const std::unique_ptr<grpc::Service> real = ValueOf(MakeSchedulesService(path_));
  CountingService service;
  service.real = static_cast<v1::Schedules::Service*>(real.get());
  const Listener listener = ValueOf(Listen("127.0.0.1:0", {&service}));
  const Client client = Client::Connect(listener.address);

  const Client::Result result =
      client.Find(std::vector<Client::Query>(100, {workload_.key}), std::chrono::minutes(1));
  ASSERT_EQ(result.answers.size(), 100) << result.message;
  EXPECT_EQ(result.answers[99].schedule, schedule);
  EXPECT_EQ(service.calls, 1);
  EXPECT_EQ(client.Find({{kLayer}}, std::chrono::milliseconds(50)).error, Client::Error::kTimedOut);
  listener.server->Shutdown();
  EXPECT_FALSE(client.Find({}, std::chrono::milliseconds(100)).ok());
}

TEST_F(ClientTest, TheCompilersRulesRefuseWhatNoTunerWrote) {
  const std::string schedule = Tune(13, HostTarget());
  EXPECT_THAT(ValueOf(CheckDatabase(path_, CompilerRules())), testing::IsEmpty());
  const PointKey sound = {kKeyVersion, workload_.key,           "",
                          {},          HostTarget().ToString(), kGeneratorVersion};
  const auto check = [&](const auto& change) {
    PointKey point = sound;
    Trial trial = {.schedule = schedule};
    change(point, trial);
    return CompilerRules().check(point, {trial});
  };
  EXPECT_OK(check([](PointKey&, Trial&) {}));
  EXPECT_THAT(check([](PointKey& p, Trial&) { p.key = "nonsense"; }), FailsWith("its key"));
  EXPECT_THAT(
      check([](PointKey& p, Trial&) { p.key = absl::StrReplaceAll(p.key, {{"< 40", "< 41"}}); }),
      FailsWith("its key"));
  EXPECT_THAT(check([](PointKey& p, Trial&) { p.sizes = {{"M", 1}}; }), FailsWith("sizes"));
  EXPECT_THAT(check([](PointKey& p, Trial&) { p.target = "host"; }), FailsWith("target"));
  EXPECT_THAT(check([](PointKey&, Trial& t) { t.schedule = "llvm direct"; }),
              FailsWith("schedule"));
  EXPECT_THAT(check([](PointKey&, Trial& t) { t.cost = 1; }), FailsWith("listed with another"));
}

}  // namespace
}  // namespace whet
