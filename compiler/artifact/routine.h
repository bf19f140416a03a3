// A compiled model's `run` or `prepack`: which kernels are called, on which memory.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "compiler/artifact/kernel_code.h"
#include "compiler/ir/expr.h"
#include "compiler/ir/flow.h"
#include "compiler/ir/index_bounds.h"
#include "compiler/runtime/tables.h"

namespace whet {

// How much memory something takes.
struct Room {
  int64_t bytes = 0;   // At most; or, if it grows, at the typical sizes.
  bool grows = false;  // It then lives in a segment, and not in the arena.
};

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
    WhetAddress address;  // That of a temporary is left to PlanArena.
    Room room;            // Matters only for a temporary.
    // The buffer that this one lies in. Until PlanArena, the offset counts from its start.
    std::optional<int> whole;
    std::optional<int> constant;  // The position of the Packing::Value that a run reads here.
    bool on_device = false;       // A temporary in the memory of the GPU.
  };

  struct Choice {
    size_t kernel = 0;         // A position in `kernels`, unless the call is opaque.
    std::vector<Range> box;    // For the first of the call's sizes; empty in the last choice.
    std::vector<int> buffers;  // One for each argument.
    // The buffers that it writes and that grow, each with the bytes that it must have.
    std::vector<std::pair<int, Extent>> rooms;
    std::optional<Extent> scratch_bytes;  // Set if that grows.
  };

  // The steps that a flow comes down to. runtime/tables.h says what they do.
  struct Copy {
    int to = 0;  // This and `from` are buffers.
    int from = 0;
    Extent bytes;
    Extent room;
    Extent to_offset;
    Extent from_offset;
    // `to` is new, and takes the place of `from` if this is the last use of that.
    bool may_move = false;
  };
  struct Set {
    std::string symbol;
    Range range;
    Extent value;
    std::optional<int> from;  // A buffer, whose integer of `load_bytes` replaces `value`.
    int load_bytes = 0;
    std::string name;  // For a message.
  };
  struct Jump {
    Extent unless;
    int target = 0;  // A position in `calls`.
    bool limited = false;
  };

  struct Call {
    std::string label;
    std::string description;  // Completes "an index is out of range in ".
    std::string nodes;        // As in whet_step_info.
    int workload = 0;
    // If this is set, nothing below is.
    std::variant<std::monostate, Copy, Set, Jump, Condition> control;
    std::string opaque;  // The routine that it calls in place of a kernel, if any.
    Extent work;
    std::vector<WhetTiming> timings;
    std::vector<Extent> sizes;
    std::vector<Choice> choices;
    std::optional<int> shared;  // A buffer.
  };

  // What a choice has a library do. Its symbolic fields are in the model's symbols.
  struct LibraryUse {
    LibraryCall call;
    int64_t first_size = 0;      // Where those fields begin among the sizes of the Call.
    std::optional<int> weights;  // The buffer of its weights, if they are constant.
  };

  // What a choice has a GPU do.
  struct DeviceUse {
    size_t kernel = 0;         // A position in `kernels`.
    int64_t first_size = 0;    // Where DeviceCode::sizes begin among the sizes of the Call.
    Sizes typical;             // Of the workload's symbols.
    std::vector<int> buffers;  // As in the Choice.
  };

  // These return the new buffer's position.
  int Add(const Buffer& buffer);
  int AddTemporary(Room room) { return Add({{kWhetArena, 0}, room}); }
  int AddPart(int whole, int64_t offset_bytes);

  // Gives each temporary an address. It lives from the first call that names it, or a part of it,
  // to the last, and through all of any loop that it enters or leaves.
  void PlanArena();

  // Whether a run may allocate.
  bool Grows() const;

  std::vector<Kernel> kernels;
  std::vector<Buffer> buffers;
  // The buffer of each tensor that is not constant, by its name in the graph.
  absl::flat_hash_map<std::string, int> tensors;
  std::vector<int> results;  // The buffers that are read after the last call.
  std::vector<Call> calls;
  std::vector<LibraryUse> library_calls;  // In the order of their slots.
  std::vector<DeviceUse> device_calls;    // Likewise.
  int64_t tensor_count = 0;               // The caller's.
  int64_t scratch_bytes = 0;              // Per thread, in whole cache lines.
  int64_t arena_bytes = 0;
  int64_t segment_count = 0;
  int64_t device_arena_bytes = 0;
  int64_t device_segment_count = 0;  // The last so many of the segments.
};

// Gives each of the routine's kernels its code. `threads` is as for BuildInParallel.
absl::Status CompileKernels(Routine& routine, int threads,
                            absl::FunctionRef<SharedCode(const Routine::Kernel&)> compile);

// The most that `bytes` can be. Fails, naming `what`, if no machine could hold that.
absl::StatusOr<int64_t> MostBytes(const Extent& bytes, const SymbolRanges& ranges,
                                  const std::string& what);

Extent ByteCount(const Tensor& tensor);

// What a symbol of the runtime is called in the model `name`. Each gets the model's name, so that
// several models can be linked into one program.
std::string RuntimeSymbol(const std::string& name, const std::string& symbol);
std::string OpaqueSymbol(const std::string& name, const std::string& routine);

}  // namespace whet
