#include "compiler/ir/text/text.h"

#include <bit>
#include <cmath>
#include <limits>

#include "compiler/ir/limits.h"
#include "compiler/ir/reference/evaluate.h"
#include "tests/compiler/ir/random_programs.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

std::string Reprinted(const std::string& text) {
  const absl::StatusOr<Program> program = ParseProgram(text);
  return program.ok() ? ToString(*program) : std::string(program.status().message());
}

// The printed form of a stage's body, or the error. The body starts a line of its own, line 5.
std::string Body(const std::string& body, const std::string& type = "f32") {
  const std::string text = Reprinted(
      Cat("input X: f32[N]\ninput I: i32[8]\ninput S: f32\noutput Y[i]: ", type, "[N] =\n", body));
  const size_t start = text.find("] = ");
  return start == std::string::npos ? text : text.substr(start + 4, text.size() - start - 5);
}

std::string Repeated(const std::string& piece, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += piece;
  return text;
}

Program ScalarProgram(const Expr& body) {
  return {.stages = {{{"Y", body->type, {}}, {}, body}}, .outputs = {"Y"}};
}

// Stored records are found by this text, so a change to it needs a new key version.
TEST(TextTest, PrintedFormIsStable) {
  const std::string text = R"(input X: f32[M, 768]
const W: f32[3072, 768] in -0.5..0.5
input "token ids": i64[M] in 0..3071
dim K
let H[m, n]: f32[M, 3072] = max(sum(k < 768, X[m, k] * W[n, k]), 0)
output P[m, n]: f32[M, 1536] = t1 * tanh(t1)
  where t1 = max(r < 3, pad(H[m, 2 * n + r - 1], -inf))
output E[m]: f32[M] = when(m < K, lookup(v < 3072, "token ids"[m], H[m, v]), 1e-05)
outputs E, P
)";
  EXPECT_EQ(Reprinted(text), text);
}

TEST(TextTest, ReadsFilesAsEditorsSaveThem) {
  const std::string plain = "input X: f32[4]\noutput Y[i]: f32[4] = X[i] + 1\n";
  EXPECT_EQ(Reprinted("\xEF\xBB\xBF# caf\xC3\xA9 \xE9\r\ninput\tX: f32[4] # x\r\n\r\n"
                      "output Y[i]: f32[4] =\r\n\tX[i]\r\n\t+ 1"),
            plain);
  EXPECT_EQ(Reprinted("# old\rinput\xC2\xA0X: f32[4,];\routput Y[i]: f32[4] = X[i] + 1;"), plain);
  EXPECT_THAT(ParseProgram("\xFF\xFEi"), FailsWith("UTF-16"));
}

TEST(TextTest, ColumnsCountCharacters) {
  EXPECT_THAT(ParseProgram("\xEF\xBB\xBFinput \"\xC3\xA9\": f31"),
              FailsWith("1:12: expected a type"));
  EXPECT_THAT(ParseProgram("\r\n\r\n\tinput X f32"), FailsWith("3:10: expected ':'"));
}

TEST(TextTest, NumbersAndIndicesTakeTheTypeBesideThem) {
  EXPECT_EQ(Body("2 * X[i] / N"), "2 * X[i] / f32(index(N))");
  EXPECT_EQ(Body("X[i] * (1 / 2)"), "X[i] * (f32(1) / 2)");
  EXPECT_EQ(Body("f32(i / 2)"), "f32(index(i / 2))");
  EXPECT_EQ(Body("I[0] + (i - 1) % 2", "i32"), "I[0] + i32(index((i + 1) % 2))");
  EXPECT_EQ(Body("f32(select(i > 2, 1, 0) * I[0])"), "f32(select(2 < index(i), i32(1), 0) * I[0])");
  EXPECT_EQ(Body("X[p] * e + S where p = i / 2, e = .5"), "X[i / 2] * 0.5 + S[]");
}

TEST(TextTest, TellsReductionsFromPairs) {
  EXPECT_EQ(Body("max(k < N, X[k]) - max(X[i], 0)"), "max(k < N, X[k]) - max(X[i], 0)");
  EXPECT_EQ(Body("max((S < 1), true)", "bool"), "max((S[] < 1), true)");
}

TEST(TextTest, SugarIsWrittenOut) {
  EXPECT_EQ(Body("X[I[0]]"), "lookup(v < N, I[0], X[v])");
  EXPECT_EQ(Body("when(2 <= i < 5, S, 0)"), "when(i >= 2 && i < 5, S[], 0)");
  EXPECT_EQ(Body("when(i == 2, S, 0)"), "when(i >= 2 && i < 3, S[], 0)");
  EXPECT_EQ(Body("X[i] != 0 || X[i] >= 1", "bool"), "!(X[i] == 0) || 1 <= X[i]");
}

TEST(TextTest, AConditionOnTheLargestIndexCanBeReadBack) {
  const std::string body = "when(i <= 2305843009213693951 - N, S[], 0)";
  EXPECT_EQ(Body(body), body);
}

TEST(TextTest, KeepsTheOrderOfFloatArithmetic) {
  EXPECT_EQ(Body("S + (S + 1) - (S - -1) * -(S / (S * 2))"),
            "S[] + (S[] + 1) - (S[] - -1) * -(S[] / (S[] * 2))");
}

TEST(TextTest, ErrorsSayWhereAndWhat) {
  const std::pair<std::string, std::string> cases[] = {
      {"X[j]", "5:3: unknown name j"},
      {"Z[i]", "5:1: unknown tensor Z"},
      {"Y[i]", "5:1: unknown tensor Y"},
      {"X[i, i]", "5:1: X has rank 1 but is given 2 indices"},
      {"X(i)", "5:1: a tensor is read with square brackets"},
      {"X + 1", "5:1: X is a tensor"},
      {"relu(X[i])", "5:1: unknown function relu"},
      {"exp(1, 2)", "5:1: expected exp(x)"},
      {"X[i] + I[0]", "5:6: '+' is given f32 and i32"},
      {"I[0]", "4:8: Y is declared f32 but its value is i32"},
      {"f32(I[0] * 0.5)", "5:12: 0.5 is not a whole number"},
      {"f32(I[0] + 3000000000)", "5:12: 3000000000 does not fit in i32"},
      {"1e39", "5:1: 1e39 does not fit in f32"},
      {"f32(exp(I[0]))", "5:5: 'exp' is not defined on i32"},
      {"f32(f16(S) + 1)", "'+' is not defined on f16"},
      {"X[0.5]", "5:3: expected an index"},
      {"X[S]", "5:3: an index must be an integer"},
      {"X[i / 0]", "5:5: the divisor of an index must be positive"},
      {"X[2i]", "5:3: a number takes no suffix"},
      {"X[99999999999999999999]", "too large"},
      {"sum(i < 3, S)", "5:5: i is already in use"},
      {"sum(N < 3, S)", "5:5: N is already the name of a dimension"},
      {"sum(k < i, S)", "5:9: an extent cannot depend on the variable i"},
      {"sum(k <= 3, S)", "5:1: expected sum(k < N, ..., value)"},
      {"sum(k < 3, S) + X[k]", "5:19: unknown name k"},
      {"when(S < 1, S, 0)", "`select` takes any condition"},
      {"select(S, S, 0)", "5:8: a condition must be bool"},
      {"select(0 < S < 1, S, 0)", "join comparisons of values with &&"},
      {"pad(S + 1, 0)", "5:1: expected pad(X[...], fill)"},
      {"a where a = a + 1", "refers to itself"},
      {"(S", "5:3: expected ')', found the end of the text"},
      {"S ^ 2", "5:3: unexpected character '^'"},
      {"S\nT[i]: f32[N] = S", "6:1: expected a statement: input, const, let"},
      {"S\nconst X: f32", "6:7: there is already a tensor named X"},
      {"S\nlet T[i]: f32 = S", "6:5: T has rank 0 but names 1 axis"},
      {"S\ninput T: f32[-1]", "6:14: an extent cannot be negative"},
      {"S\ninput T: f32 in 2..1", "6:17: the range of values is empty"},
      {"S\noutputs X", "6:9: X is not an output"}};
  for (const auto& [body, message] : cases) {
    EXPECT_THAT(Body(body), testing::HasSubstr(message)) << body;
  }
}

TEST(TextTest, RefusesWhatWouldExhaustStackOrTime) {
  using testing::HasSubstr;
  for (const char* piece : {"(", "-", "X[", "exp(", "S + ", "S || S && S < S + S * ("}) {
    EXPECT_THAT(Body(Repeated(piece, 100'000)), HasSubstr("nest more than")) << piece;
  }
  EXPECT_THAT(Body(Cat("X[", Repeated("(i + N + 1) * ", 40), "1]")), HasSubstr("multiplied out"));
  EXPECT_THAT(Reprinted(Cat("input X: f32[", Repeated("1,", 17), "]")), HasSubstr("limit is 16"));
  EXPECT_THAT(ParseProgram(std::string(kMaxTextBytes + 1, ' ')), FailsWith("longer than"));
  EXPECT_THAT(Body(Cat("when(", Repeated("i > 0 && ", 64), "i > 0, S, 0)")),
              HasSubstr("64 conditions"));
  std::string doubling = "a60 where a0 = 0.5";
  std::string chain = "a2000 where a0 = S";
  for (int i = 1; i <= 2000; ++i) {
    if (i <= 60) doubling += Cat(", a", i, " = a", i - 1, " + a", i - 1);
    chain += Cat(", a", i, " = exp(a", i - 1, ")");
  }
  EXPECT_THAT(Body(doubling), HasSubstr("a stage may have"));
  EXPECT_THAT(Body(chain), HasSubstr("a stage may have"));
}

TEST(TextTest, SharedAndDeepExpressionsStayShortAndParse) {
  Expr shared = Literal(Type::kF32, 1);
  Expr deep = shared;
  for (int i = 1; i < kMaxExprDepth; ++i) {
    shared = shared * shared;
    deep = i % 20 == 0 ? Reduce(Op::kSum, {Var("k", 2)}, deep) : Unary(Op::kExp, deep);
  }
  for (const Expr& body : {shared, deep}) {
    const std::string text = ToString(ScalarProgram(body));
    EXPECT_LT(text.size(), 30 * kMaxExprDepth);
    EXPECT_EQ(Reprinted(text), text);
  }
}

TEST(TextTest, LiteralsAreExactToTheBit) {
  std::mt19937_64 bits(1);
  std::vector<Expr> literals = {IntegerLiteral(Type::kI64, INT64_MIN),
                                IntegerLiteral(Type::kI64, INT64_MAX), Literal(Type::kF32, -0.0),
                                Literal(Type::kF64, std::numeric_limits<double>::denorm_min()),
                                Literal(Type::kF32, -std::nan("77"))};
  for (int i = 0; i < 1000; ++i) {
    literals.push_back(Literal(Type::kF64, std::bit_cast<double>(bits())));
    literals.push_back(Literal(Type::kF32, std::bit_cast<float>(static_cast<uint32_t>(bits()))));
    literals.push_back(Literal(Type::kF16, HalfToFloat(static_cast<uint16_t>(bits()))));
  }
  for (const Expr& literal : literals) {
    const std::string text = ToString(ScalarProgram(literal));
    const Expr again = ValueOf(ParseProgram(text)).stages[0].body;
    EXPECT_EQ(std::bit_cast<uint64_t>(again->real), std::bit_cast<uint64_t>(literal->real)) << text;
    EXPECT_EQ(again->integer, literal->integer) << text;
  }
}

TEST(TextTest, DoesNotDependOnTheOrderInWhichVariablesWereMade) {
  const Tensor x{"X", Type::kF32, {100}};
  const auto print = [&](const Var& i, const Var& k) {
    const Expr body = Reduce(Op::kSum, {k}, Read(x, {Min(i, k) + i + k}));
    return ToString({{{x}}, {{{"Y", Type::kF32, {5}}, {i}, body}}, {"Y"}});
  };
  const Var early("k", 3);
  const Var i("i", 5);
  EXPECT_EQ(print(i, early), print(i, Var("k", 3)));
}

TEST(TextTest, RandomProgramsKeepTheirTextAndMeaning) {
  for (int seed = 0; seed < 1000; ++seed) {
    RandomSource random(seed);
    const Program program = random.MakeProgram();
    const std::string text = ToString(program);
    SCOPED_TRACE(testing::Message() << "seed " << seed << "\n" << text);
    const absl::StatusOr<Program> again = ParseProgram(text);
    ASSERT_OK(again);
    ASSERT_EQ(ToString(*again), text);
    EXPECT_EQ(again->outputs, program.outputs);
    const Sizes sizes = {{"N", 3}};
    const Arrays operands = random.MakeOperands(program, sizes);
    ASSERT_TRUE(SameArrays(ValueOf(Evaluate(*again, operands, sizes)),
                           ValueOf(Evaluate(program, operands, sizes))));
  }
}

}  // namespace
}  // namespace whet
