// The steps of a routine that run on a GPU: their memory, and their part of the tables.
#pragma once

#include <span>
#include <string>

#include "absl/status/status.h"
#include "compiler/artifact/elf_data.h"
#include "compiler/artifact/memory_plan.h"
#include "compiler/artifact/routine.h"

namespace whet {

// Fails if a call expects a buffer on the host that is on the device, or the other way round. A
// plan never has that, but a worker compiles models that it was sent.
absl::Status CheckPlaces(const Routine& routine);

// Gives the buffers that are on the device their addresses, once the host's have theirs.
// `lifetimes` has one for each of the routine's buffers, of no bytes unless it is on the device.
void PlanDeviceMemory(std::span<const Lifetime> lifetimes, Routine& routine);

// Does nothing if no step runs on a GPU. `name` is the model's, and `tables` lies in `image`.
void WriteDeviceTables(const Routine& routine, const std::string& name, DataImage& image,
                       WhetTables& tables);

}  // namespace whet
