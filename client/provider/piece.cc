#include "client/provider/piece.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>
#include <span>
#include <string>
#include <tuple>
#include <unordered_map>
#include <utility>

namespace whet::provider {
namespace {

using session::Error;

constexpr std::chrono::microseconds kBriefRun(8);

// Whose threads this thread's run may borrow. Null if it is to run alone.
thread_local OrtKernelContext* lender = nullptr;

std::vector<size_t> PlacesOf(const std::vector<session::TensorInfo>& tensors,
                             const std::vector<Ort::ConstValueInfo>& values) {
  std::unordered_map<std::string, size_t> by_name;
  for (size_t place = 0; place < values.size(); ++place) {
    if (values[place]) by_name.emplace(values[place].GetName(), place);
  }
  std::vector<size_t> places;
  for (const session::TensorInfo& tensor : tensors) {
    const auto found = by_name.find(tensor.name);
    if (found == by_name.end()) {
      throw Error(Error::Kind::kFailed, "ONNX Runtime's fused node lacks '" + tensor.name + "'");
    }
    places.push_back(found->second);
  }
  return places;
}

// The runtime's empty tensors have no address, and null has a meaning to Whet.
void* NotNull(const void* data) {
  alignas(64) static char nothing;
  return data ? const_cast<void*>(data) : &nothing;
}

void ReadInput(Ort::ConstValue value, const std::string& name, whet_tensor& tensor) {
  if (!value) throw Error(Error::Kind::kBadInput, "the input '" + name + "' is missing");
  ONNXTensorElementDataType type{};
  const int64_t* shape = nullptr;
  size_t rank = 0;
  Ort::ThrowOnError(
      Ort::GetApi().GetTensorElementTypeAndShapeDataReference(value, &type, &shape, &rank));
  if (rank > WHET_MAX_RANK) {
    throw Error(Error::Kind::kBadInput, "'" + name + "' has more dimensions than Whet allows");
  }
  tensor.struct_size = sizeof tensor;
  tensor.type = type;
  tensor.data = NotNull(value.GetTensorRawData());
  tensor.bytes = value.GetTensorSizeInBytes();
  tensor.rank = static_cast<int32_t>(rank);
  std::copy_n(shape, rank, tensor.shape);
}

// Replaces a list by the size input for one of its elements. A list that is too short gives a size
// that the library refuses.
void KeepOneSize(size_t position, whet_tensor& tensor) {
  int64_t size = -1;
  if (position < tensor.bytes / sizeof size) {
    std::memcpy(&size, static_cast<const char*>(tensor.data) + position * sizeof size, sizeof size);
  }
  tensor.data = NotNull(nullptr);
  tensor.bytes = 0;
  tensor.rank = 2;
  tensor.shape[0] = 0;
  tensor.shape[1] = size;
}

void* Allocate(Ort::KernelContext context, size_t place, const whet_tensor& tensor) {
  return NotNull(context.GetOutput(place, tensor.shape, tensor.rank).GetTensorMutableRawData());
}

// No element is larger than 8 bytes, and an empty tensor has none.
bool IsAligned(const whet_tensor& tensor) {
  const auto address = reinterpret_cast<uintptr_t>(tensor.data);
  if (address % sizeof(uint64_t) == 0 || tensor.bytes == 0) return true;
  const int64_t count =
      std::accumulate(tensor.shape, tensor.shape + tensor.rank, int64_t{1}, std::multiplies());
  return address % std::max<uint64_t>(tensor.bytes / count, 1) == 0;
}

bool OverlapsAny(const whet_tensor& tensor, std::span<const whet_tensor> others) {
  const auto begin = reinterpret_cast<uintptr_t>(tensor.data);
  return std::ranges::any_of(others, [&](const whet_tensor& other) {
    const auto other_begin = reinterpret_cast<uintptr_t>(other.data);
    return begin < other_begin + other.bytes && other_begin < begin + tensor.bytes;
  });
}

// Stands in for memory that the runtime's own kernels take and Whet does not: a tensor that is not
// aligned, or an output that the caller has bound to an input's memory, as is common for a state.
class StandIns {
 public:
  void ForInput(whet_tensor& tensor) {
    const void* original = tensor.data;
    tensor.data = std::memcpy(Make(tensor.bytes), original, tensor.bytes);
  }

  void ForOutput(whet_tensor& tensor) {
    void* original = std::exchange(tensor.data, Make(tensor.bytes));
    outputs_.emplace_back(original, &tensor);
  }

  void CopyOutputsBack() const {
    for (const auto& [original, tensor] : outputs_) {
      std::memcpy(original, tensor->data, tensor->bytes);
    }
  }

 private:
  void* Make(size_t bytes) { return NotNull(blocks_.emplace_back(bytes).data()); }

  std::vector<std::vector<std::byte>> blocks_;
  std::vector<std::pair<void*, const whet_tensor*>> outputs_;
};

}  // namespace

Piece::Piece(const session::Source& source, SizeInputs size_inputs, const session::Options& options,
             const session::Observer& observer)
    : session_(source, options, observer), size_inputs_(std::move(size_inputs)) {}

void Piece::Bind(Ort::ConstNode fused) {
  std::vector<session::TensorInfo> sources = session_.inputs();
  positions_.resize(sources.size());
  for (size_t i = 0; i < sources.size(); ++i) {
    const auto size = size_inputs_.find(sources[i].name);
    if (size != size_inputs_.end()) std::tie(sources[i].name, positions_[i]) = size->second;
  }
  inputs_ = PlacesOf(sources, fused.GetInputs());
  outputs_ = PlacesOf(session_.outputs(), fused.GetOutputs());
  // A later node would read an output that was never made.
  if (outputs_.size() < fused.GetOutputs().size()) {
    throw Error(Error::Kind::kFailed, "ONNX Runtime's fused node has an output that Whet's lacks");
  }
}

void Piece::Run(OrtKernelContext* kernel) {
  const Ort::KernelContext context(kernel);
  thread_local std::vector<whet_tensor> buffer;
  if (buffer.size() < inputs_.size()) buffer.resize(inputs_.size());
  const std::span inputs = std::span(buffer).first(inputs_.size());
  StandIns stand_ins;
  int64_t bytes = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    ReadInput(context.GetInput(inputs_[i]), session_.inputs()[i].name, inputs[i]);
    if (const std::optional<size_t> position = positions_[i]) KeepOneSize(*position, inputs[i]);
    if (!IsAligned(inputs[i])) stand_ins.ForInput(inputs[i]);
    bytes += static_cast<int64_t>(inputs[i].bytes);
  }

  session::Call call = session_.Begin(inputs);
  const std::vector<session::TensorInfo>& declared = session_.outputs();
  const std::span<whet_tensor> outputs = call.outputs();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (declared[i].sized_by_run) continue;
    outputs[i].data = Allocate(context, outputs_[i], outputs[i]);
    if (!IsAligned(outputs[i]) || OverlapsAny(outputs[i], inputs)) stand_ins.ForOutput(outputs[i]);
  }

  const bool alone = bytes <= brief_bytes_.load(std::memory_order_relaxed);
  lender = alone ? nullptr : kernel;
  const auto start = std::chrono::steady_clock::now();
  call.Run();
  const std::chrono::nanoseconds time = std::chrono::steady_clock::now() - start;
  run_ns_.fetch_add(time.count(), std::memory_order_relaxed);
  if (alone != (time < kBriefRun)) {
    brief_bytes_.store(alone ? -1 : bytes, std::memory_order_relaxed);
  }

  for (size_t i = 0; i < outputs.size(); ++i) {
    if (declared[i].sized_by_run) call.Fetch(i, Allocate(context, outputs_[i], outputs[i]));
  }
  stand_ins.CopyOutputsBack();
}

void BorrowRuntimeThreads(void (*task)(void*, size_t), void* argument, size_t count) noexcept {
  if (OrtKernelContext* kernel = std::exchange(lender, nullptr)) {
    const Ort::Status status(
        Ort::GetApi().KernelContext_ParallelFor(kernel, task, count, /*num_batch=*/0, argument));
    if (status.IsOK()) return;
  }
  for (size_t i = 0; i < count; ++i) task(argument, i);
}

}  // namespace whet::provider
