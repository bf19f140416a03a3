#include "compiler/runtime/sizes.h"

#include <inttypes.h>

#include "compiler/runtime/checks.h"

// As Index::Evaluate. INT64_MIN counts as an overflow, since it has no negative.
static int64_t Combine(int64_t op, int64_t a, int64_t b) {
  if (a == WHET_OVERFLOW || b == WHET_OVERFLOW) return WHET_OVERFLOW;
  int64_t result = 0;
  switch (op) {
    case kWhetAdd:
      return __builtin_add_overflow(a, b, &result) || result == INT64_MIN ? WHET_OVERFLOW : result;
    case kWhetMul:
      return __builtin_mul_overflow(a, b, &result) || result == INT64_MIN ? WHET_OVERFLOW : result;
    case kWhetMin:
      return a < b ? a : b;
    case kWhetMax:
      return a < b ? b : a;
    default:
      if (b == 0) return 0;
      const bool rounds = a % b != 0 && (a < 0) != (b < 0);
      return op == kWhetDiv ? a / b - rounds : a % b + rounds * b;
  }
}

void WhetApplyFormula(const struct WhetTables* tables, int64_t position, int64_t* values) {
  const struct WhetFormula* formula = &tables->formulas[position - tables->descriptor.symbol_count];
  if (formula->op == kWhetConstant) {
    values[position] = formula->a;
  } else if (formula->op != kWhetVariable) {
    values[position] = Combine(formula->op, values[formula->a], values[formula->b]);
  }
}

bool WhetCheckCondition(const struct WhetCondition* condition, const int64_t* values,
                        whet_status* status) {
  const int64_t slack = values[condition->slack];
  if (slack >= 0 && slack != WHET_OVERFLOW) return true;
  for (int64_t i = 0; i < condition->subject_count; ++i) {
    const struct WhetSubject* subject = &condition->subjects[i];
    WhetFail(status, WHET_SIZE_OUT_OF_RANGE, "%s%.120s is %" PRId64, i > 0 ? " and " : "",
             subject->name, values[subject->value]);
  }
  return WhetFail(status, WHET_SIZE_OUT_OF_RANGE, ", %s %s",
                  slack < 0 ? "but" : "which is too large to check that it",
                  condition->requirement);
}
