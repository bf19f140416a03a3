// Whatever parses and verifies must print as a fixed point, and must never read outside a tensor.

#include <cstddef>
#include <cstdint>
#include <random>
#include <string>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "compiler/ir/reference/evaluate.h"
#include "compiler/ir/reference/interpreter.h"
#include "compiler/ir/text/text.h"
#include "compiler/ir/verify.h"
#include "proto/status.h"

namespace whet {
namespace {

// An upper bound on the steps of an evaluation.
double Work(const Program& program, const Sizes& sizes) {
  double work = 0;
  for (const Operand& operand : program.operands) {
    work += static_cast<double>(ElementCount(operand.tensor.shape).Evaluate(sizes));
  }
  for (const Stage& stage : program.stages) {
    double points = 1;
    const auto loop_over = [&](const std::vector<Var>& vars) {
      for (const Var& var : vars)
        points *= static_cast<double>(reference::CountOf(var.extent(), sizes) + 1);
    };
    loop_over(stage.axes);
    Visit(stage.body, [&](const Expr& node) { loop_over(node->vars); });
    work += points;
  }
  return work;
}

void EvaluateAt(const Program& program, const Sizes& sizes) {
  if (Work(program, sizes) > 5000) return;
  Arrays operands;
  for (const Operand& operand : program.operands) {
    operands.emplace(operand.tensor.name,
                     Array(operand.tensor.type, Evaluate(operand.tensor.shape, sizes)));
  }
  const absl::Status status = Evaluate(program, operands, sizes).status();
  WHET_CHECK(status.ok() || absl::IsOutOfRange(status), status.message());
}

void FuzzText(std::string_view text) {
  const absl::StatusOr<Program> program = ParseProgram(text);
  if (!program.ok()) return;
  SymbolRanges ranges;
  for (const std::string& symbol : Symbols(*program)) ranges[symbol] = {0, 3};
  const std::string printed = ToString(*program);
  if (!Verify(*program, ranges).ok()) return;

  const absl::StatusOr<Program> again = ParseProgram(printed);
  WHET_CHECK(again.ok(), again.status().message(), "\n", printed);
  WHET_CHECK(ToString(*again) == printed, "\n", printed, "became\n", ToString(*again));

  Sizes sizes;
  size_t digits = text.size();
  for (const auto& [symbol, range] : ranges) {
    sizes[symbol] = static_cast<int64_t>(digits % 4);
    digits /= 4;
  }
  EvaluateAt(*program, sizes);
}

// Random bytes seldom parse. This makes one word `@` into an expression with another word `$`.
std::string GrowWord(std::string text, unsigned seed) {
  constexpr const char* kForms[] = {"$",
                                    "0",
                                    "1",
                                    "2305843009213693951",
                                    "-@",
                                    "(@ + $)",
                                    "(@ - $)",
                                    "(@ * $)",
                                    "(@ / $)",
                                    "(@ % $)",
                                    "(@ / 2)",
                                    "(@ % 3)",
                                    "(@ - 1)",
                                    "(2 * @ + 1)",
                                    "min(@, $)",
                                    "max(@, $)",
                                    "f32(@)",
                                    "i8(@)",
                                    "(@ < $)",
                                    "when($ < 2, @, 0)",
                                    "sum(q < 2, @)",
                                    "(u * u where u = @)"};
  std::vector<std::string_view> words;
  for (const absl::string_view word : absl::StrSplit(text, absl::ByAnyChar(" \n()[],:+-*/%<=>"))) {
    if (!word.empty()) words.emplace_back(word.data(), word.size());
  }
  if (words.empty()) return text;
  std::minstd_rand random(seed);
  const std::string_view word = words[random() % words.size()];
  const std::string other(words[random() % words.size()]);
  const std::string grown = absl::StrReplaceAll(kForms[random() % std::size(kForms)],
                                                {{"@", std::string(word)}, {"$", other}});
  return text.replace(word.data() - text.data(), word.size(), grown);
}

}  // namespace
}  // namespace whet

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  if (seed % 4 == 0) return LLVMFuzzerMutate(data, size, max_size);
  char* const text = reinterpret_cast<char*>(data);
  return whet::GrowWord({text, size}, seed).copy(text, max_size);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  whet::FuzzText({reinterpret_cast<const char*>(data), size});
  return 0;
}
