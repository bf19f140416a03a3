// For testing a pass by itself, on text.
#pragma once

#include <functional>
#include <string>

#include "compiler/ir/text/text.h"
#include "tests/status_matchers.h"

namespace whet {

using GraphPass = std::function<Program(Program)>;

// `operands` is the same before and after.
inline void ExpectRewrite(const GraphPass& pass, const std::string& operands,
                          const std::string& before, const std::string& after) {
  EXPECT_EQ(ToString(pass(ValueOf(ParseProgram(operands + before)))),
            ToString(ValueOf(ParseProgram(operands + after))));
}

inline void ExpectUnchanged(const GraphPass& pass, const std::string& text) {
  ExpectRewrite(pass, text, "", "");
}

inline constexpr char kDenseOperands[] = R"(
  input X: f32[3, 5]
  const W: f32[4, 5]
  const B: f32[4]
  const S: f32[4]
  const R: f32[3]
)";

}  // namespace whet
