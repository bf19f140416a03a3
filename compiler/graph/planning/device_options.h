// The options that run on a GPU. The device is to a tensor what a layout is: it has a form there,
// and a copy converts between that and the host's.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/graph/edit.h"
#include "compiler/graph/planning/alternatives.h"

namespace whet {

bool UsesDevice(std::span<const std::string> backends);

// Whether it has a matrix product or a convolution.
bool HasProducts(const Program& workload);

// Gives each option of generated code a twin for each of the scope's device backends that can
// compute it, and adds the copies. `blocked` says of each form whether it has that layout, which is
// the CPU's alone. If the scope has no backend for the CPU, the host's options become last resorts.
void AddDeviceOptions(const Scope& scope, const SymbolRanges& ranges,
                      const std::vector<bool>& blocked, FreshNames& names,
                      Alternatives& alternatives);

// A guess at the time of a workload of a device backend, on a GPU of middling speed.
double RoughDeviceUs(const Workload& workload, const Sizes& sizes);

// Moves to the device what a rough estimate says is worth the copies. `refuted` is as for
// DefaultCover, and `host` has no option that runs there.
Cover PlaceOnDevice(const Alternatives& alternatives, const Cover& host,
                    const std::vector<bool>& refuted);

}  // namespace whet
