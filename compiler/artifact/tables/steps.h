// Writes a routine's steps as the structs of runtime/tables.h.
#pragma once

#include <string>

#include "compiler/artifact/elf_data.h"
#include "compiler/artifact/routine.h"
#include "compiler/artifact/tables/formulas.h"

namespace whet {

// `written` lies in `image`.
void WriteCondition(const Condition& condition, FormulaTable& formulas, DataImage& image,
                    WhetCondition& written);

// `name` is the model's. No formula that depends on one of its variables may be added afterwards.
void WriteRoutine(const Routine& routine, const std::string& name, FormulaTable& formulas,
                  DataImage& image, WhetRoutine& written);

// What a profile shows as the backend and the implementation of a call.
Schedule ScheduleOf(const Routine& routine, const Routine::Call& call,
                    const Routine::Choice& choice);

}  // namespace whet
