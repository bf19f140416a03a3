// Works out a run's sizes, and checks the model's conditions on them.
#pragma once

#include <stdbool.h>

#include "compiler/runtime/tables.h"

// Computes the formula at `position` from the values before it.
void WhetApplyFormula(const struct WhetTables* tables, int64_t position, int64_t* values);

// Returns true, or fills `status` and returns false.
bool WhetCheckCondition(const struct WhetCondition* condition, const int64_t* values,
                        whet_status* status);
