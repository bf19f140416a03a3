// Each routine in C against its reference. Workspaces and results end where their calls say, with a
// guard behind them, and parallel loops run their items backwards, one at a time.
#include "compiler/ir/opaque.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <set>
#include <vector>

#include "compiler/ir/reference/opaque.h"
#include "compiler/runtime/opaque/opaque.h"

namespace whet {
namespace {

constexpr Type kRoutineTestTypes[] = {Type::kF32, Type::kF64, Type::kI32, Type::kI64};
constexpr double kEndless = std::numeric_limits<double>::infinity();

void LoopBackwards(WhetCall* call, WhetTask task, int64_t count) {
  for (int64_t item = count; item-- > 0;) task(call, item, item + 1, nullptr);
}

Tensor TensorFor(const Array& array) {
  return {"x", array.type(), {array.shape().begin(), array.shape().end()}};
}

class OpaqueTest : public testing::Test {
 protected:
  struct Outcome {
    std::vector<Array> results;
    bool failed = false;
  };

  Array Spread(Type type, const std::vector<int64_t>& shape, double lowest, double highest) {
    Array array(type, shape);
    std::uniform_real_distribution<double> values(lowest, highest);
    for (int64_t i = 0; i < array.size(); ++i) array.SetReal(i, values(random_));
    return array;
  }

  // Many ties, and the ends of the type.
  Array Awkward(Type type, const std::vector<int64_t>& shape, int distinct) {
    Array array = Spread(type, shape, -distinct / 2.0, distinct / 2.0);
    const std::vector<double> special = {0.0, -0.0, kEndless, -kEndless, NAN, -NAN, 1e-40};
    for (int64_t i = 0; i < array.size(); ++i) {
      array.SetReal(i, std::floor(array.GetReal(i)) * (IsFloat(type) ? 0.37 : 1));
      if (random_() % 50 != 0) continue;
      if (IsFloat(type)) {
        array.SetReal(i, special[random_() % special.size()]);
      } else {
        array.SetInteger(i, random_() % 2 == 0 ? LowestInteger(type) : HighestInteger(type));
      }
    }
    return array;
  }

  static std::vector<Array> EmptyResults(const OpaqueCall& call, const std::vector<Array>& given) {
    std::vector<Array> results;
    for (const Tensor& result : call.results) {
      results.emplace_back(result.type, Evaluate(result.shape, {}));
    }
    if (call.in_place) std::copy_n(given[0].data(), given[0].byte_size(), results[0].data());
    return results;
  }

  Outcome RunInC(const OpaqueCall& call, const std::vector<Array>& given) {
    constexpr int64_t kGuardBytes = 64;
    constexpr std::byte kJunk{0xA5};
    Outcome outcome{EmptyResults(call, given)};
    std::vector<Array> guarded;
    const auto memory = [&](int64_t bytes) {
      const Array& array = guarded.emplace_back(Type::kU8, std::vector{bytes + kGuardBytes});
      std::fill_n(array.data(), array.size(), kJunk);
      return array.data();
    };
    std::vector<void*> pointers;
    for (size_t i = call.in_place ? 1 : 0; i < given.size(); ++i) {
      pointers.push_back(given[i].data());
    }
    for (const Array& result : outcome.results) pointers.push_back(memory(result.byte_size()));
    if (call.in_place) std::copy_n(given[0].data(), given[0].byte_size(), guarded[0].data());
    const std::vector<int64_t> sizes = Evaluate(call.sizes, {});
    WhetCall raw{.arguments = pointers.data(),
                 .sizes = sizes.data(),
                 .shared = reinterpret_cast<char*>(memory(call.workspace_bytes.Evaluate({}))),
                 .parallel_for = LoopBackwards,
                 .state = state_};
    WhetFindOpaque(call.routine.c_str())(&raw);
    state_ = raw.state;
    outcome.failed = raw.out_of_range != 0;
    for (const Array& array : guarded) {
      const std::byte* end = array.data() + array.size();
      EXPECT_EQ(std::count(end - kGuardBytes, end, kJunk), kGuardBytes);
    }
    for (size_t i = 0; i < outcome.results.size(); ++i) {
      std::copy_n(guarded[i].data(), outcome.results[i].byte_size(), outcome.results[i].data());
    }
    return outcome;
  }

  static Outcome RunReference(const OpaqueCall& call, const std::vector<Array>& given) {
    Outcome outcome{EmptyResults(call, given)};
    const absl::Status status =
        reference::EvaluateOpaque(call.routine, std::span(given).subspan(call.in_place ? 1 : 0),
                                  Evaluate(call.sizes, {}), outcome.results);
    EXPECT_TRUE(status.ok() || absl::IsOutOfRange(status)) << status;
    outcome.failed = !status.ok();
    return outcome;
  }

  // The first `cut` results are compared only as far as the last one counts.
  void ExpectAgreement(const OpaqueCall& call, const std::vector<Array>& given,
                       double tolerance = 0, size_t cut = 0) {
    SCOPED_TRACE(call.routine + Bracketed(call.sizes));
    const Outcome got = RunInC(call, given);
    const Outcome want = RunReference(call, given);
    ASSERT_FALSE(got.failed || want.failed);
    for (size_t r = 0; r < want.results.size(); ++r) {
      const Array& a = got.results[r];
      const Array& b = want.results[r];
      int64_t count = b.size();
      if (r < cut && count > 0) count = count / b.shape()[0] * want.results.back().GetInteger(0);
      for (int64_t i = 0; i < count; ++i) {
        const bool same = !IsFloat(a.type())
                              ? a.GetInteger(i) == b.GetInteger(i)
                              : a.GetReal(i) == b.GetReal(i) ||
                                    std::abs(a.GetReal(i) - b.GetReal(i)) <= tolerance ||
                                    (std::isnan(a.GetReal(i)) && std::isnan(b.GetReal(i)));
        ASSERT_TRUE(same) << "result " << r << " at " << i << ": " << a.GetReal(i) << " for "
                          << b.GetReal(i);
      }
    }
  }

  std::mt19937_64 random_{14};
  uint64_t state_ = 0;
};

TEST_F(OpaqueTest, AnUnknownRoutineIsNotFound) {
  EXPECT_EQ(WhetFindOpaque("Shuffle"), nullptr);
  EXPECT_FALSE(reference::EvaluateOpaque("Shuffle", {}, {}, {}).ok());
}

TEST_F(OpaqueTest, AccumulatesAlongAnyAxisInEveryMode) {
  for (const Type type : kRoutineTestTypes) {
    for (int mode = 0; mode < 8; ++mode) {
      for (const std::vector<int64_t>& shape :
           {std::vector<int64_t>{3, 37, 1}, {2, 5, 1030}, {1, 1, 3}, {2, 0, 3}, {0, 2, 1}}) {
        const Accumulation how{1, (mode & 1) != 0, (mode & 2) != 0, (mode & 4) != 0};
        const Array x = IsFloat(type) ? Spread(type, shape, -1, 1) : Awkward(type, shape, 99);
        ExpectAgreement(AccumulateCall("y", TensorFor(x), how), {x},
                        type == Type::kF32 ? 1e-6 : 1e-14);
      }
    }
  }
}

TEST_F(OpaqueTest, TheErrorOfASumDoesNotGrowWithItsLength) {
  for (const Type type : {Type::kF32, Type::kF64}) {
    Array x(type, {1 << 20});
    for (int64_t i = 0; i < x.size(); ++i) x.SetReal(i, 0.1);
    const Array y = RunInC(AccumulateCall("y", TensorFor(x), {}), {x}).results[0];
    EXPECT_EQ(y.GetReal(x.size() - 1), std::ldexp(x.GetReal(0), 20));
  }
}

TEST_F(OpaqueTest, ASumIsInfiniteOrNanOnlyFromSuchATermOn) {
  for (const Type type : {Type::kF32, Type::kF64}) {
    const Array x = Awkward(type, {40, 61}, 9);
    ExpectAgreement(AccumulateCall("y", TensorFor(x), {.axis = 1}), {x}, 1e-5);
  }
}

TEST_F(OpaqueTest, CompactsMasksOfAnyDensity) {
  for (const int64_t length : {0, 1, 15, 16, 17, 1003}) {
    for (const int percent : {0, 2, 50, 100}) {
      Array mask(Type::kBool, {length + 3});
      for (int64_t i = 0; i < mask.size(); ++i) mask.SetInteger(i, random_() % 100 < percent);
      ExpectAgreement(CompactCall("y", TensorFor(mask), length), {mask}, 0, 1);
    }
  }
}

TEST_F(OpaqueTest, TransformsEveryLength) {
  std::vector<int64_t> lengths = {128, 243, 251, 400, 61 * 7, 67 * 6, 509};
  for (int64_t length = 1; length <= 70; ++length) lengths.push_back(length);
  for (const int64_t length : lengths) {
    for (const Type type : {Type::kF32, Type::kF64}) {
      const bool inverse = random_() % 2 == 0;
      const int64_t bins = random_() % 2 == 0 ? length : length / 2 + 1;
      const Array x = Spread(type, {2, length, static_cast<int64_t>(1 + random_() % 2)}, -1, 1);
      ExpectAgreement(FourierCall("y", TensorFor(x), bins, inverse), {x},
                      (type == Type::kF32 ? 4e-6 : 2e-13) / (inverse ? length : 1));
    }
  }
}

TEST_F(OpaqueTest, ThreadsTransformRowsApart) {
  for (const int64_t rows : {0, 7, 61}) {
    Array x = Spread(Type::kF32, {rows, 193, 1}, -1, 1);
    if (rows > 0) x.SetReal(5, NAN);
    const OpaqueCall call = FourierCall("y", TensorFor(x), 97, /*inverse=*/false);
    const Array got = RunInC(call, {x}).results[0];
    const Array want = RunReference(call, {x}).results[0];
    for (int64_t i = 2 * 97; i < got.size(); ++i) {
      ASSERT_NEAR(got.GetReal(i), want.GetReal(i), 4e-6);
    }
  }
}

TEST_F(OpaqueTest, SeededDrawsStartAlikeInEveryContext) {
  for (const Type type : {Type::kF32, Type::kF64}) {
    for (const int64_t count : {0, 1, 2, 7, 8192, 49153}) {
      state_ = 0;
      ExpectAgreement(RandomCall("y", type, {count}, 77, 3), {});
    }
  }
}

TEST_F(OpaqueTest, CallsSeedsStreamsAndUnseededContextsAllDiffer) {
  std::set<double> seen;
  const auto draw = [&](std::optional<uint32_t> seed, int64_t stream) {
    state_ = 0;
    for (int call = 0; call < 4; ++call) {
      const Array values = RunInC(RandomCall("y", Type::kF64, {5}, seed, stream), {}).results[0];
      for (const double value : values.elements<double>()) EXPECT_TRUE(seen.insert(value).second);
    }
  };
  for (int i = 0; i < 9; ++i) draw(i / 3, i % 3);
  for (int i = 0; i < 3; ++i) draw(std::nullopt, 0);
}

TEST_F(OpaqueTest, ScattersInTheOrderOfTheUpdates) {
  for (const Type type : kRoutineTestTypes) {
    for (int merge = 0; merge <= static_cast<int>(Merge::kMin); ++merge) {
      for (const int64_t width : {0, 1, 2, 1301}) {
        const Array data = Awkward(type, {3, 7, width}, 9);
        const Array targets = Spread(Type::kI64, {67}, 0, 21);
        const Array updates = Awkward(type, {67, width}, 9);
        ExpectAgreement(ScatterCall("y", TensorFor(data), 2, TensorFor(targets), TensorFor(updates),
                                    static_cast<Merge>(merge)),
                        {data, targets, updates});
      }
    }
  }
}

TEST_F(OpaqueTest, ATargetThatIsNotARowFailsTheRun) {
  for (const int64_t rows : {0, 5}) {
    for (const int64_t target : {int64_t{-1}, rows, INT64_MAX, INT64_MIN}) {
      const std::vector<Array> given = {Array(Type::kU8, {rows, 3}), Array(Type::kI64, {2}),
                                        Array(Type::kU8, {2, 3})};
      given[1].elements<int64_t>()[1] = target;
      const OpaqueCall call = ScatterCall("y", TensorFor(given[0]), 1, TensorFor(given[1]),
                                          TensorFor(given[2]), Merge::kReplace);
      EXPECT_TRUE(RunInC(call, given).failed);
      EXPECT_TRUE(RunReference(call, given).failed);
    }
  }
}

TEST_F(OpaqueTest, SuppressesBoxesThatTieTouchAndAreEmpty) {
  for (int trial = 0; trial < 48; ++trial) {
    const int64_t count = std::vector{0, 1, 33, 150}[trial % 4];
    const int64_t classes = trial == 47 ? 70 : trial % 5;
    const Array boxes = Awkward(Type::kF32, {2, count, 4}, 12);
    const Array scores = Awkward(Type::kF32, {2, classes, count}, 20);
    Array thresholds(Type::kF32, {2});
    thresholds.SetReal(0, static_cast<double>(random_() % 5) / 4);
    thresholds.SetReal(1, 0.37);
    const Suppression how{.most = trial % 3 == 0 ? count : count / 8,
                          .centered = random_() % 2 == 0,
                          .filtered = random_() % 2 == 0};
    ExpectAgreement(
        SuppressCall("y", TensorFor(boxes), TensorFor(scores), TensorFor(thresholds), how),
        {boxes, scores, thresholds}, 0, 1);
  }
}

TEST_F(OpaqueTest, SuppressionGoesOnWhereTheBestCandidatesAreTooFew) {
  for (const double threshold : {0.0, 0.01, 0.9}) {
    const Array boxes = Spread(Type::kF32, {1, 1500, 4}, 1, 9);
    const Array scores = Awkward(Type::kF32, {1, 2, 1500}, 200);
    Array thresholds(Type::kF32, {2});
    thresholds.SetReal(0, threshold);
    ExpectAgreement(
        SuppressCall("y", TensorFor(boxes), TensorFor(scores), TensorFor(thresholds), {.most = 40}),
        {boxes, scores, thresholds}, 0, 1);
  }
}

TEST_F(OpaqueTest, SelectsTheBestWithStableTies) {
  for (const Type type : kRoutineTestTypes) {
    for (const int64_t k : {0, 1, 5, 32, 33, 100, 516, 517}) {
      for (const int distinct : {3, 100'000}) {
        const Array x = Awkward(type, {k == 100 ? 19 : 2, 517}, distinct);
        ExpectAgreement(TopKCall("y", TensorFor(x), k, /*largest=*/true), {x});
        ExpectAgreement(TopKCall("y", TensorFor(x), k, /*largest=*/false), {x});
      }
    }
  }
}

TEST_F(OpaqueTest, SelectsFromARowThatKeepsGettingBetter) {
  Array x(Type::kF32, {1000});
  for (int i = 0; i < x.size(); ++i) x.SetReal(i, i >> 1);
  for (const int k : {3, 41}) ExpectAgreement(TopKCall("y", TensorFor(x), k, true), {x});
}

TEST_F(OpaqueTest, SelectingMoreThanThereAreFailsTheRun) {
  const Array x(Type::kF32, {2, 3});
  EXPECT_TRUE(RunInC(TopKCall("y", TensorFor(x), 4, true), {x}).failed);
  EXPECT_TRUE(RunReference(TopKCall("y", TensorFor(x), 4, true), {x}).failed);
}

TEST_F(OpaqueTest, GroupsEqualRows) {
  for (const Type type : kRoutineTestTypes) {
    for (const int64_t rows : {0, 1, 30, 401}) {
      for (const int64_t width : {0, 1, 4}) {
        const Array x = Awkward(type, {rows, width}, width == 1 ? 300 : 3);
        ExpectAgreement(UniqueCall("y", TensorFor(x), 1, /*by_value=*/true), {x}, 0, 2);
        ExpectAgreement(UniqueCall("y", TensorFor(x), 1, /*by_value=*/false), {x}, 0, 2);
      }
    }
  }
}

}  // namespace
}  // namespace whet
