// Whatever parses and verifies must print as a fixed point, and must never read outside a tensor.

#include <cstddef>
#include <cstdint>
#include <string>

#include "compiler/ir/evaluate.h"
#include "compiler/ir/interpreter.h"
#include "compiler/ir/text.h"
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

}  // namespace
}  // namespace whet

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  whet::FuzzText({reinterpret_cast<const char*>(data), size});
  return 0;
}
