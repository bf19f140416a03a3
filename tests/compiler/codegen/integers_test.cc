#include <array>
#include <string>

#include "compiler/ir/reference/evaluate.h"
#include "compiler/ir/text/text.h"
#include "compiler/schedule/space/space.h"
#include "tests/compiler/codegen/run_anywhere.h"
#include "tests/compiler/ir/random_programs.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

// Cut to any width, these include its ends, its middle and the shift counts around it. The last
// two lie just past a tie between two floats.
constexpr auto kEdgeValues = std::to_array<int64_t>({0,
                                                     1,
                                                     -1,
                                                     -2,
                                                     3,
                                                     7,
                                                     8,
                                                     15,
                                                     16,
                                                     31,
                                                     32,
                                                     63,
                                                     64,
                                                     INT16_MAX,
                                                     INT16_MIN,
                                                     INT32_MAX,
                                                     INT32_MIN,
                                                     INT64_MAX,
                                                     INT64_MIN,
                                                     INT64_MIN + (int64_t{1} << 39) + 1,
                                                     -(int64_t{1} << 62) - (int64_t{1} << 38) - 1});

Program EveryOperationOn(const std::string& type) {
  const std::string n = Cat(kEdgeValues.size());
  std::string text = Cat("input X: ", type, "[", n, "]\n");
  int count = 0;
  const auto add = [&](const std::string& result, const std::string& body) {
    text += Cat("output Y", count++, "[i, j]: ", result, "[", n, ", ", n, "] = ", body, "\n");
  };
  for (const char* name : {"min", "max", "bit_and", "bit_xor", "shift_left", "shift_right"}) {
    add(type, Cat(name, "(X[i], X[j])"));
  }
  for (const char* infix : {"/", "%"}) add(type, Cat("X[i] ", infix, " X[j]"));
  for (const char* infix : {"<", "<="}) add("bool", Cat("X[i] ", infix, " X[j]"));
  for (const char* other : {"bf16", "f32", "f64", "i64"}) add(other, Cat(other, "(X[j])"));
  for (const char* real : {"f32", "f64"}) add(type, Cat(type, "(", real, "(X[j]) * 1.5)"));
  for (const char* name : {"min", "max"}) {
    add(type, Cat(name, "(k < ", n, ", bit_or(abs(X[k]), X[j]))"));
  }
  return ValueOf(ParseProgram(text));
}

TEST(Integers, OfEveryWidthAgreeWithTheReferenceAtTheirEnds) {
  for (const Type type : {Type::kI16, Type::kU16, Type::kU32, Type::kI64, Type::kU64}) {
    const Program program = EveryOperationOn(TypeName(type));
    Array x(type, {std::ssize(kEdgeValues)});
    for (int i = 0; i < x.size(); ++i) x.SetInteger(i, kEdgeValues[i]);
    const Arrays expected = ValueOf(Evaluate(program, {{"X", x}}));
    EXPECT_TRUE(SameArrays(expected, EvaluateNaively(program, {{"X", x}}, {}))) << TypeName(type);
    for (const char* name : {"host", "x86-64-v3", "aarch64"}) {
      const Target target = ValueOf(ParseTarget(name));
      const Schedule schedule = Space(program, {}, target).Default();
      EXPECT_TRUE(SameArrays(ValueOf(RunAnywhere(program, schedule, target, {{"X", x}})), expected))
          << TypeName(type) << " on " << name;
    }
  }
}

}  // namespace
}  // namespace whet
