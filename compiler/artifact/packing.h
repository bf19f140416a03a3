// How a model's weights become the one block of memory that its kernels read.
//
// The recipe is the same whether Whet follows it while building, or the library does in `prepack`:
// stages of the partition's prepack graph, and after them each kernel's layout of its constants.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "compiler/artifact/graph_hash.h"
#include "compiler/codegen/kernel.h"
#include "compiler/graph/partition.h"
#include "compiler/runtime/tables.h"

namespace whet {

inline constexpr int64_t kHugePageBytes = int64_t{2} << 20;
inline constexpr int64_t kWorthHugePagesBytes = 4 * kHugePageBytes;

class Packing {
 public:
  // A weight as the model has it, or the result of a program. No two are computed alike.
  struct Value {
    int64_t bytes() const;  // In whole cache lines.

    Tensor tensor;
    std::optional<Program> program;
    std::vector<int> operands;      // Earlier values, one for each of the program's operands.
    std::optional<int64_t> offset;  // Set if kernels read it.
    std::string digest;             // A Digest of how it is computed.
  };

  // A stretch of the block that the same targets read.
  struct Part {
    int64_t offset = 0;
    int64_t bytes = 0;
    uint64_t readers = 0;  // A bit for each of the packings that were merged.
  };

  // If the weights are to be `baked`, those whose `arrays` share memory count as one; if not, every
  // value with an offset has a program.
  Packing(const std::vector<Operand>& weights, const Arrays& arrays, const GraphIdentity& identity,
          const Program& prepack, bool baked);

  // One block for a model's packings for several targets, in which what they compute alike is
  // stored once. Values with the same readers lie together, so that a target touches no page of
  // another's. Sets `positions[p][v]` to where value v of packing p is among the result's.
  // Nothing more can be placed in the result.
  static Packing Merge(std::span<const Packing* const> packings,
                       std::vector<std::vector<int>>& positions);

  // Whether the graph's tensor of this name is a weight or follows from weights alone.
  bool IsConstant(const std::string& name) const;

  // Gives a constant argument of a kernel for `step` an offset, and returns its position in
  // values(). Offsets rise in the order of asking, so a run reads the block from front to back.
  int Place(const KernelArgument& argument, const Step& step);

  // Only those that Place needed, each just before its first use.
  const std::vector<Value>& values() const { return values_; }
  int64_t bytes() const { return bytes_; }
  bool baked() const { return baked_; }
  bool WantsHugePages() const { return bytes_ >= kWorthHugePagesBytes; }
  WhetPackedHeader Header() const;
  // In order. If there are several and they are not baked, the first holds the others' checksums.
  std::vector<Part> Parts() const;

  // Computes the values here and now, and hands over those with an offset. Frees each value, and
  // each of `weights`, after its last use.
  absl::Status Bake(Arrays weights, const std::function<void(int64_t, const Array&)>& write) const;

 private:
  Packing(bool baked, std::string graph_hash) : baked_(baked), graph_hash_(std::move(graph_hash)) {}

  void AddPart(uint64_t readers, const std::vector<int>& values);
  int ValueOf(const std::string& name);
  int Computed(Program program, std::vector<int> operands);
  int Intern(Value value);

  bool baked_;
  std::string graph_hash_;
  absl::flat_hash_map<std::string, Value> weights_;
  absl::flat_hash_map<std::string, Stage> stages_;
  absl::flat_hash_map<std::string, int> by_name_;
  absl::flat_hash_map<std::string, int> by_digest_;
  std::vector<Value> values_;
  int64_t bytes_ = sizeof(WhetPackedHeader);
  std::vector<Part> parts_;  // Empty unless it is merged.
};

}  // namespace whet
