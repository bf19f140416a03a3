// A compiled model's `run` or `prepack`: which kernels are called, on which memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/backends/library_call.h"
#include "compiler/ir/expr.h"
#include "compiler/ir/index_bounds.h"
#include "compiler/runtime/tables.h"

namespace whet {

struct Routine {
  struct Buffer {
    WhetAddress address;  // In the arena, the offset is left to PlanArena.
    int64_t bytes = 0;    // Matters only there.
    // The buffer that this one lies in. Until PlanArena, the offset counts from its start.
    std::optional<int> whole;
  };

  struct Choice {
    std::string kernel;        // Its symbol.
    std::vector<Range> box;    // For the first of the call's sizes; empty in the last choice.
    std::vector<int> buffers;  // One for each argument.
    std::string backend;
    std::string implementation;
  };

  struct Call {
    std::string label;
    std::string description;  // Completes "an index is out of range in ".
    int workload = 0;
    Extent work;
    std::vector<WhetTiming> timings;
    std::vector<Extent> sizes;
    std::vector<Choice> choices;
    int shared = 0;  // A buffer.
  };

  // What a choice has a library do. Its symbolic fields are in the model's symbols.
  struct Delegation {
    LibraryCall call;
    int64_t first_size = 0;      // Where those fields begin among the sizes of the Call.
    int64_t weights_offset = 0;  // In the packed weights.
  };

  // These return the new buffer's position.
  int AddTemporary(int64_t bytes);
  int AddFixed(WhetAddress address);
  int AddPart(int whole, int64_t offset_bytes);

  // Gives each temporary an offset. It lives from the first call that names it, or a part of it, to
  // the last.
  void PlanArena();

  std::vector<Buffer> buffers;
  std::vector<Call> calls;
  std::vector<Delegation> library_calls;  // In the order of their slots.
  int64_t scratch_bytes = 0;              // Per thread, in whole cache lines.
  int64_t arena_bytes = 0;
};

// The most that `bytes` can be. Fails, naming `what`, if no machine could hold that.
absl::StatusOr<int64_t> MostBytes(const Extent& bytes, const SymbolRanges& ranges,
                                  const std::string& what);

Extent ByteCount(const Tensor& tensor);

// What a symbol of the runtime is called in the model `name`. Each gets the model's name, so that
// several models can be linked into one program.
std::string RuntimeSymbol(const std::string& name, const std::string& symbol);

}  // namespace whet
