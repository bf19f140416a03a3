#include "client/provider/piece.h"

#include <algorithm>
#include <span>
#include <string>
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

void* Allocate(Ort::KernelContext context, size_t place, const whet_tensor& tensor) {
  return NotNull(context.GetOutput(place, tensor.shape, tensor.rank).GetTensorMutableRawData());
}

}  // namespace

Piece::Piece(const session::Source& source, session::Options options,
             const session::Observer& observer)
    : session_(source, std::move(options), observer) {}

void Piece::Bind(Ort::ConstNode fused) {
  inputs_ = PlacesOf(session_.inputs(), fused.GetInputs());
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
  int64_t bytes = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    ReadInput(context.GetInput(inputs_[i]), session_.inputs()[i].name, inputs[i]);
    bytes += static_cast<int64_t>(inputs[i].bytes);
  }

  session::Call call = session_.Begin(inputs);
  const std::vector<session::TensorInfo>& declared = session_.outputs();
  const std::span<whet_tensor> outputs = call.outputs();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!declared[i].sized_by_run) outputs[i].data = Allocate(context, outputs_[i], outputs[i]);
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
