// How a model's weights become the one block of memory that its kernels read.
//
// The recipe is the same whether Whet follows it while building, or the library does in `prepack`:
// stages of the partition's prepack graph, and after them each kernel's layout of its constants.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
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

  // If the weights are to be `baked`, those whose `arrays` share memory count as one; if not, every
  // value with an offset has a program.
  Packing(const std::vector<Operand>& weights, const Arrays& arrays, const GraphIdentity& identity,
          const Program& prepack, bool baked);

  // Whether the graph's tensor of this name is a weight or follows from weights alone.
  bool IsConstant(const std::string& name) const;

  // Gives a constant argument of a kernel for `step` an offset, and returns its position in
  // values(). Offsets rise in the order of asking, so a run reads the block from front to back.
  int Place(const KernelArgument& argument, const Step& step);

  // Only those that Place needed, each just before its first use.
  const std::vector<Value>& values() const { return values_; }
  int64_t bytes() const { return bytes_; }
  bool baked() const { return baked_; }
  bool WantsHugePages() const { return bytes_ >= 4 * kHugePageBytes; }
  WhetPackedHeader Header() const;

  // Computes the values here and now, and hands over those with an offset. Frees each value, and
  // each of `weights`, after its last use.
  absl::Status Bake(Arrays weights, const std::function<void(int64_t, const Array&)>& write) const;

 private:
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
};

}  // namespace whet
