#include "compiler/backends/backends.h"

#include <algorithm>
#include <array>

#include "compiler/backends/device/device_program.h"
#include "compiler/backends/installed_device.h"
#include "compiler/backends/library_call.h"
#include "compiler/backends/patterns.h"
#include "compiler/runtime/libraries/backend.h"
#include "compiler/schedule/device.h"
#include "compiler/schedule/ir_queries.h"
#include "proto/status.h"

namespace whet {
namespace {

// By WhetBackendId.
constexpr std::array<std::string_view, kWhetBackendCount> kBackendNames = {"dnnl", "blas"};

template <bool kConstantWeights>
std::optional<LibraryCall> MatchGemmWith(const Program& workload) {
  std::optional<LibraryCall> call = patterns::MatchGemm(workload);
  return call && call->operation.constant_weights == kConstantWeights ? call : std::nullopt;
}

// Rows that make no single matrix, as with a stride, would be a batch of products that each read
// all the weights again. A convolution reads them once.
template <auto kMatchDense, auto kMatchConvolution>
std::optional<LibraryCall> MatchDenseUnlessBatched(const Program& workload) {
  std::optional<LibraryCall> call = kMatchDense(workload);
  return call && call->operation.batch[0] != 1 && kMatchConvolution(workload) ? std::nullopt : call;
}

// A dense layer runs on the same code at worst, and may have its weights packed.
std::optional<LibraryCall> MatchGemmUnlessDense(const Program& workload) {
  return patterns::MatchDense(workload) ? std::nullopt : patterns::MatchGemm(workload);
}

struct Pattern {
  WhetBackendId backend;
  const char* implementation;
  std::optional<LibraryCall> (*match)(const Program& workload);
};

// Where several match, the first is the default, and trials decide.
constexpr std::array<Pattern, 11> kPatterns = {{
    {kWhetDnnl, "dense", MatchDenseUnlessBatched<patterns::MatchDense, patterns::MatchConvolution>},
    {kWhetDnnl, "conv", patterns::MatchConvolution},
    {kWhetDnnl, "matmul", MatchGemmUnlessDense},
    {kWhetDnnl, "dense_int8",
     MatchDenseUnlessBatched<patterns::MatchIntegerDense, patterns::MatchIntegerConvolution>},
    {kWhetDnnl, "conv_int8", patterns::MatchIntegerConvolution},
    {kWhetDnnl, "max_pool", patterns::MatchMaxPool},
    {kWhetDnnl, "average_pool", patterns::MatchAveragePool},
    {kWhetDnnl, "softmax", patterns::MatchSoftmax},
    {kWhetDnnl, "activation", patterns::MatchActivation},
    {kWhetBlas, "dense", MatchGemmWith<true>},
    {kWhetBlas, "matmul", MatchGemmWith<false>},
}};

}  // namespace

std::span<const std::string_view> LibraryBackends() { return kBackendNames; }

std::vector<Schedule> LibrarySchedules(const Program& workload, std::string_view backend) {
  if (IsDeviceBackend(backend)) return DeviceSchedules(workload, backend);
  std::vector<Schedule> schedules;
  for (const Pattern& pattern : kPatterns) {
    if (kBackendNames[pattern.backend] != backend || !pattern.match(workload)) continue;
    schedules.push_back({std::string(backend), pattern.implementation});
  }
  return schedules;
}

bool HasSumTooLongForLibraries(const Program& program, const SymbolRanges& ranges) {
  // Products are summed in blocks, and other terms in turn.
  constexpr int64_t kMostProducts = 1 << 15;
  constexpr int64_t kMostOtherTerms = 1 << 10;
  const auto too_long = [&](const Expr& node) {
    return node->op == Op::kSum && IsFloat(node->type) &&
           NumericBounds(CountOf(node->vars), ranges).highest >
               (IsSumOfProducts(node) ? kMostProducts : kMostOtherTerms);
  };
  return std::ranges::any_of(program.stages,
                             [&](const Stage& stage) { return AnyNode(stage.body, too_long); });
}

absl::StatusOr<LibraryCall> MakeLibraryCall(const Program& workload, const Schedule& schedule) {
  for (const Pattern& pattern : kPatterns) {
    if (kBackendNames[pattern.backend] != schedule.backend ||
        pattern.implementation != schedule.implementation || !schedule.stages.empty()) {
      continue;
    }
    std::optional<LibraryCall> call = pattern.match(workload);
    if (!call) return BadInput("the pattern '", schedule.ToString(), "' does not match");
    call->operation.backend = pattern.backend;
    return *std::move(call);
  }
  return BadInput("there is no pattern '", schedule.ToString(), "'");
}

absl::StatusOr<std::string> InstalledLibrary(std::string_view backend) {
  if (IsDeviceBackend(backend)) return InstalledDeviceLibrary(backend);
  const auto* name = std::ranges::find(kBackendNames, backend);
  if (name == kBackendNames.end()) return BadInput("there is no library backend '", backend, "'");
  whet_status status{};
  WhetBackend* opened = WhetOpenBackend(static_cast<int>(name - kBackendNames.begin()), &status);
  if (opened == nullptr) return absl::NotFoundError(status.message);
  std::string version = opened->version;
  opened->close(opened);
  return version;
}

}  // namespace whet
