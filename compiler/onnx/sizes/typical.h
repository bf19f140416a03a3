// Guesses the sizes that a model will be run at. Default schedules and tuning go by them.
#pragma once

#include "compiler/ir/model.h"

namespace whet::importer {

// Gives a typical size to each dimension of an input that has none, from what the program does
// along it, and such that the model's conditions hold. Symbols with definitions get what follows
// from those, and so do the dimensions that `ties` gives formulas for.
//
// A closed range in a model without conditions is left alone: the range itself is the better guide.
void ChooseTypicalSizes(Model& model, const Substitution& ties = {});

}  // namespace whet::importer
