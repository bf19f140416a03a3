#include "measure/harness/harness.h"

#include <algorithm>
#include <set>

#include "compiler/artifact/memory_plan.h"
#include "compiler/ir/text/text.h"
#include "compiler/ir/verify.h"
#include "measure/harness/host_memory.h"
#include "measure/judge/safe_lookups.h"
#include "measure/judge/test_data.h"
#include "proto/status.h"

namespace whet {
namespace {

std::span<const std::byte> BytesOf(const Array& array) {
  return {array.data(), static_cast<size_t>(array.byte_size())};
}

// The harness holds several copies of each tensor.
absl::Status CheckMemory(const Program& sized) {
  double bytes = 0;
  const auto add = [&](const Tensor& tensor) {
    bytes += static_cast<double>(ElementCount(tensor.shape).Evaluate({})) * ByteSize(tensor.type);
  };
  for (const Operand& operand : sized.operands) add(operand.tensor);
  for (const Stage& stage : sized.stages) add(stage.tensor);
  if (bytes * 8 <= static_cast<double>(UsableMemoryBytes())) {
    return absl::OkStatus();
  }
  return absl::ResourceExhaustedError(Cat("its tensors take ", static_cast<int64_t>(bytes / 1e6),
                                          " MB, too much to measure on this machine"));
}

}  // namespace

absl::Status CheckSizes(const Program& workload, const Sizes& sizes) {
  std::set<std::string> named;
  SymbolRanges ranges;
  for (const auto& [name, size] : sizes) {
    if (size < 0 || size > INT32_MAX) return BadInput("the size ", name, "=", size, " is invalid");
    named.insert(name);
    ranges[name] = {size, size};
  }
  if (named != Symbols(workload)) return BadInput("the sizes are not those of its symbols");
  return Verify(workload, ranges);
}

absl::StatusOr<Workspace> Workspace::Make(int64_t shared_bytes, int64_t scratch_bytes,
                                          int threads) {
  constexpr auto kEnd = GuardedBuffer::Edge::kEnd;
  const int64_t stride = WholeLines(scratch_bytes);
  WHET_ASSIGN_OR_RETURN(auto shared, GuardedBuffer::Make(shared_bytes, kEnd, kCacheLine));
  WHET_ASSIGN_OR_RETURN(auto scratch, GuardedBuffer::Make(stride * threads, kEnd, kCacheLine));
  return Workspace{std::move(shared), std::move(scratch), stride};
}

absl::Status Runnable::Run(WhetPool* pool, const Workspace& workspace) const {
  const auto start = [](const GuardedBuffer& buffer) {
    return reinterpret_cast<char*>(buffer.bytes().data());
  };
  WhetTeam team = {pool, start(workspace.scratch), workspace.scratch_stride};
  return call.Run(&team, start(workspace.shared));
}

absl::StatusOr<std::unique_ptr<Harness>> Harness::Make(std::string_view text, const Sizes& sizes) {
  WHET_ASSIGN_OR_RETURN(Program workload, ParseProgram(text));
  WHET_RETURN_IF_ERROR(CheckSizes(workload, sizes));
  const Program sized = Specialize(workload, sizes);
  WHET_RETURN_IF_ERROR(CheckMemory(sized));
  absl::StatusOr<Reference> reference = MakeRepeatingTestData(sized);
  const std::optional<Program> safe = reference.ok() ? std::nullopt : WithSafeLookups(sized);
  if (safe) reference = MakeRepeatingTestData(*safe);
  WHET_RETURN_IF_ERROR(reference.status());
  return std::unique_ptr<Harness>(
      new Harness(std::move(workload), sizes, *std::move(reference), safe.has_value()));
}

Harness::Harness(Program workload, Sizes sizes, Reference reference, bool lookups_fail)
    : workload_(std::move(workload)),
      sizes_(std::move(sizes)),
      operations_(CountOperations(reference.program(), {})),
      reference_(std::move(reference)),
      lookups_fail_(lookups_fail) {
  for (const Operand& operand : workload_.operands) {
    if (!operand.constant) continue;
    constant_bytes_ += reference_.operands().at(operand.tensor.name).byte_size();
  }
}

int64_t Harness::packed_limit_bytes() const {
  return std::min<int64_t>(8 * GuardedBuffer::ResidentBytes(constant_bytes_) + (1 << 20), 64 << 20);
}

int64_t Harness::footprint_bytes() const {
  // Each tensor has its test data and a buffer at either guard. An input has hard data too, and an
  // output has errors, and both again for the hard data.
  int64_t bytes = packed_limit_bytes() - constant_bytes_;
  for (const auto& [arrays, copies] :
       {std::pair(&reference_.operands(), 2), {&reference_.outputs(), 4}}) {
    for (const auto& [name, array] : *arrays) {
      bytes += copies * array.byte_size() + 2 * GuardedBuffer::ResidentBytes(array.byte_size());
    }
  }
  return bytes;
}

absl::StatusOr<Runnable> Harness::Bind(const Callable& code, Edge edge, int threads) {
  std::vector<void*> arguments;
  WHET_ASSIGN_OR_RETURN(Runnable runnable, Buffers(code.kernel(), edge, nullptr, arguments));
  WHET_ASSIGN_OR_RETURN(runnable.call, code.Bind(arguments, sizes_, threads));
  if (lookups_fail_) runnable.call.AllowFailedLookups();
  return runnable;
}

absl::StatusOr<Runnable> Harness::Rebind(const Callable& code, const Runnable& bound, Edge edge,
                                         HardCase* hard_case) {
  std::vector<void*> arguments;
  WHET_ASSIGN_OR_RETURN(Runnable runnable, Buffers(code.kernel(), edge, hard_case, arguments));
  runnable.call = bound.call.WithArguments(arguments);
  return runnable;
}

std::span<HardCase> Harness::HardCases() {
  if (!hard_cases_) hard_cases_ = MakeHardCases(reference_);
  return *hard_cases_;
}

absl::StatusOr<Runnable> Harness::Buffers(const Kernel& kernel, Edge edge, HardCase* hard_case,
                                          std::vector<void*>& arguments) {
  Runnable runnable = {.hard_case = hard_case};
  for (const auto& [name, array] : reference_.outputs()) {
    WHET_ASSIGN_OR_RETURN(GuardedBuffer buffer, Plain(name, edge));
    runnable.outputs.emplace(name, std::move(buffer));
  }
  for (const auto& [tensor, prepack] : kernel.arguments) {
    const Operand* operand = workload_.FindOperand(tensor.name);
    WHET_ASSIGN_OR_RETURN(GuardedBuffer buffer,
                          prepack ? Packed(*prepack) : Plain(tensor.name, edge));
    if (hard_case != nullptr && operand != nullptr && !operand->constant) {
      const Array& input = hard_case->reference.operands().at(tensor.name);
      WHET_ASSIGN_OR_RETURN(buffer, GuardedBuffer::ReadOnly(BytesOf(input), edge));
    }
    arguments.push_back(buffer.bytes().data());
    if (prepack || operand != nullptr) {
      (prepack || operand->constant ? runnable.constants : runnable.inputs).push_back(buffer);
    }
  }
  return runnable;
}

absl::StatusOr<GuardedBuffer> Harness::Plain(const std::string& name, Edge edge) {
  const absl::MutexLock lock(&mutex_);
  if (const auto found = plain_.find({name, edge}); found != plain_.end()) return found->second;
  const Arrays& operands = reference_.operands();
  WHET_ASSIGN_OR_RETURN(GuardedBuffer buffer,
                        operands.contains(name)
                            ? GuardedBuffer::ReadOnly(BytesOf(operands.at(name)), edge)
                            : GuardedBuffer::Make(reference_.outputs().at(name).byte_size(), edge));
  plain_.emplace(std::pair(name, edge), buffer);
  return buffer;
}

absl::StatusOr<GuardedBuffer> Harness::Packed(const Program& prepack) {
  std::string text = ToString(prepack);
  {
    const absl::MutexLock lock(&mutex_);
    if (const GuardedBuffer* found = packed_.Find(text)) return *found;
  }
  WHET_ASSIGN_OR_RETURN(const Arrays packed, packer_.Run(prepack, reference_.operands()));
  const Array& array = packed.at(prepack.outputs.front());
  WHET_ASSIGN_OR_RETURN(GuardedBuffer buffer,
                        GuardedBuffer::ReadOnly(BytesOf(array), Edge::kEnd, kCacheLine));
  const absl::MutexLock lock(&mutex_);
  if (const GuardedBuffer* found = packed_.Find(text)) return *found;
  packed_.Insert(std::move(text), buffer, GuardedBuffer::ResidentBytes(array.byte_size()));
  packed_.Trim(packed_limit_bytes());
  return buffer;
}

absl::Status Harness::Check(const Runnable& runnable, double error_growth) {
  Arrays outputs;
  for (const auto& [name, buffer] : runnable.outputs) {
    if (!buffer.SlackIsIntact()) return absl::DataLossError(Cat("wrote outside ", name));
    const Array& expected = reference_.outputs().at(name);
    outputs.emplace(name, Array(expected.type(), expected.shape(), buffer.Share()));
  }
  if (runnable.hard_case == nullptr) return reference_.Check(outputs, error_growth);
  return Annotate(runnable.hard_case->reference.Check(outputs, error_growth),
                  Cat("on data with ", runnable.hard_case->description));
}

}  // namespace whet
