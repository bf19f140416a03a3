#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "proto/status.h"

namespace whet {

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }
template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// The value of a result that the test needs in order to go on.
template <typename T>
T ValueOf(absl::StatusOr<T> result) {
  WHET_CHECK(result.ok(), result.status().ToString());
  return *std::move(result);
}

// Matches a failed Status or StatusOr whose message contains `text`.
MATCHER_P(FailsWith, text, "") {
  *result_listener << StatusOf(arg).ToString();
  return !StatusOf(arg).ok() && StatusOf(arg).message().find(text) != std::string::npos;
}

}  // namespace whet

#define EXPECT_OK(result) EXPECT_EQ(::whet::StatusOf(result), ::absl::OkStatus())
#define ASSERT_OK(result) ASSERT_EQ(::whet::StatusOf(result), ::absl::OkStatus())
