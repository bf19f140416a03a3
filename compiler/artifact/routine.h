// A compiled model's `run` or `prepack`: which kernels are called, on which memory.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "compiler/artifact/kernel_code.h"
#include "compiler/ir/expr.h"
#include "compiler/ir/index_bounds.h"
#include "compiler/runtime/tables.h"

namespace whet {

struct Routine {
  struct Kernel {
    std::string symbol;
    int workload = -1;  // A position in the partition. Not set in a prepack.
    Program program;
    Schedule schedule;  // Not set in a prepack, where CompileOneOff chooses it.
    RowStrides row_strides;
    std::shared_ptr<const KernelCode> code;
  };

  struct Buffer {
    WhetAddress address;  // In the arena, the offset is left to PlanArena.
    int64_t bytes = 0;    // Matters only there.
    // The buffer that this one lies in. Until PlanArena, the offset counts from its start.
    std::optional<int> whole;
    std::optional<int> constant;  // The position of the Packing::Value that a run reads here.
  };

  struct Choice {
    size_t kernel = 0;         // A position in `kernels`.
    std::vector<Range> box;    // For the first of the call's sizes; empty in the last choice.
    std::vector<int> buffers;  // One for each argument.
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
  struct LibraryUse {
    LibraryCall call;
    int64_t first_size = 0;      // Where those fields begin among the sizes of the Call.
    std::optional<int> weights;  // The buffer of its weights, if they are constant.
  };

  // These return the new buffer's position.
  int Add(const Buffer& buffer);
  int AddTemporary(int64_t bytes) { return Add({{kWhetArena, 0}, bytes}); }
  int AddPart(int whole, int64_t offset_bytes);

  // Gives each temporary an offset. It lives from the first call that names it, or a part of it, to
  // the last.
  void PlanArena();

  std::vector<Kernel> kernels;
  std::vector<Buffer> buffers;
  // The buffer of each tensor that is not constant, by its name in the graph.
  absl::flat_hash_map<std::string, int> tensors;
  std::vector<Call> calls;
  std::vector<LibraryUse> library_calls;  // In the order of their slots.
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
