#include "client/session/tuning/seen_sizes.h"

#include <gtest/gtest.h>

#include <thread>

namespace whet::session {
namespace {

using std::chrono::milliseconds;

void AddRows(SeenSizes& seen, int64_t rows, milliseconds time) {
  const whet_tensor inputs[] = {{.rank = 2, .shape = {rows, 8}}, {.rank = 0}};
  seen.Add(inputs, time);
}

double SecondsOfRows(const SeenSizes& seen, int64_t lowest, int64_t highest) {
  double seconds = 0;
  for (const SeenSize& size : seen.List()) {
    if (size.shapes[0][0] >= lowest && size.shapes[0][0] <= highest) seconds += size.seconds;
  }
  return seconds;
}

TEST(SeenSizesTest, AddsUpTheRunsOfOneShape) {
  SeenSizes seen;
  AddRows(seen, 5, milliseconds(10));
  AddRows(seen, 5, milliseconds(30));
  const std::vector<SeenSize> sizes = seen.List();
  ASSERT_EQ(sizes.size(), 1);
  EXPECT_EQ(sizes[0].shapes, (std::vector<std::vector<int64_t>>{{5, 8}, {}}));
  EXPECT_DOUBLE_EQ(sizes[0].seconds, 0.04);
  EXPECT_DOUBLE_EQ(sizes[0].run_seconds, 0.02);
}

TEST(SeenSizesTest, KeepsTheSharesOfAMillionShapesInBoundedRoom) {
  SeenSizes seen;
  for (int64_t rows = 1; rows <= 1'000'000; ++rows) {
    AddRows(seen, rows, milliseconds(rows <= 500'000 ? 1 : 3));
    if (rows > 900'000) AddRows(seen, 0, milliseconds(5));
  }
  EXPECT_EQ(seen.List().size(), SeenSizes::kMostSizes);
  EXPECT_NEAR(SecondsOfRows(seen, 0, 1'000'000), 2500, 1e-3);
  EXPECT_NEAR(SecondsOfRows(seen, 0, 0), 500, 25);
  EXPECT_NEAR(SecondsOfRows(seen, 1, 500'000), 500, 150);
}

TEST(SeenSizesTest, FadingChangesTheWeightOfAShapeButNotTheTimeOfItsRun) {
  SeenSizes seen;
  AddRows(seen, 5, milliseconds(8));
  seen.Fade(0.25);
  EXPECT_DOUBLE_EQ(seen.List()[0].seconds, 0.002);
  EXPECT_DOUBLE_EQ(seen.List()[0].run_seconds, 0.008);
}

TEST(SeenSizesTest, ThreadsDoNotMixTheirShapes) {
  SeenSizes seen;
  std::vector<std::jthread> threads;
  for (int64_t rows = 1; rows <= 4; ++rows) {
    threads.emplace_back([&seen, rows] {
      for (int i = 0; i < 20'000; ++i) AddRows(seen, rows, milliseconds(rows));
    });
  }
  threads.clear();
  ASSERT_FALSE(seen.List().empty());
  for (const SeenSize& size : seen.List()) {
    EXPECT_NEAR(size.run_seconds * 1e3, static_cast<double>(size.shapes[0][0]), 1e-6);
  }
}

TEST(SeenSizesTest, OnlyTimeThatGoesToFarSizesHasMoved) {
  const std::vector<SeenSize> before = {{{{128}}, 1, 1}};
  EXPECT_DOUBLE_EQ(ShareMoved({}, before), 1);
  EXPECT_DOUBLE_EQ(ShareMoved(before, std::vector<SeenSize>{{{{130}}, 9, 1}}), 0);
  EXPECT_DOUBLE_EQ(ShareMoved(before, std::vector<SeenSize>{{{{130}}, 1, 1}, {{{16}}, 3, 1}}),
                   0.75);
}

}  // namespace
}  // namespace whet::session
