#include "compiler/artifact/device/compile.h"

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "compiler/artifact/device/device_code.h"
#include "compiler/artifact/routine.h"
#include "compiler/backends/device/device_program.h"
#include "compiler/codegen/ptx/ptx.h"
#include "compiler/schedule/device.h"
#include "proto/status.h"

namespace whet {
namespace {

class DeviceCompiler {
 public:
  DeviceCompiler(const Program& workload, const std::string& backend)
      : workload_(workload), backend_(backend), symbols_(Symbols(workload)) {}

  absl::StatusOr<KernelCode> Compile(const DeviceProgram& program) && {
    for (const LibraryCall::Argument& packed : program.packed) {
      positions_[packed.tensor.name] = AddArgument({packed.tensor, packed.prepack});
    }
    for (const auto& launch : program.launches) {
      std::visit([&](const auto& each) { device_.launches.push_back(LaunchOf(each)); }, launch);
    }
    for (DeviceCode::Launch& launch : device_.launches) {
      for (int64_t& position : launch.arguments) {
        if (position < 0) position = std::ssize(code_.kernel.arguments) - position;
      }
    }
    if (!kernels_.empty()) {
      WHET_ASSIGN_OR_RETURN(device_.ptx, CompileToPtx(kernels_, symbols_));
    }
    code_.device = std::make_shared<const DeviceCode>(std::move(device_));
    return std::move(code_);
  }

 private:
  using Place = DeviceCode::Place;

  Place PlaceOf(const KernelArgument& argument) const {
    const Operand* operand = workload_.FindOperand(argument.tensor.name);
    if (argument.prepack || (operand != nullptr && operand->constant)) return Place::kConstant;
    const bool on_host = backend_ == (operand != nullptr ? kUploadBackend : kDownloadBackend);
    return on_host ? Place::kHost : Place::kDevice;
  }

  int64_t AddArgument(KernelArgument argument) {
    device_.places.push_back(PlaceOf(argument));
    code_.kernel.arguments.push_back(std::move(argument));
    return std::ssize(code_.kernel.arguments);
  }

  // Until all arguments are known, the temporaries count from -1 down.
  int64_t PositionOf(const Tensor& tensor) {
    const auto [entry, is_new] = positions_.try_emplace(tensor.name);
    if (!is_new) return entry->second;
    if (workload_.FindOperand(tensor.name) != nullptr || workload_.IsOutput(tensor.name)) {
      return entry->second = AddArgument({tensor});
    }
    device_.temporaries.push_back(ByteCount(tensor));
    return entry->second = -std::ssize(device_.temporaries);
  }

  int64_t PositionOf(const Extent& size) {
    const int64_t position = std::ranges::find(device_.sizes, size) - device_.sizes.begin();
    if (position == std::ssize(device_.sizes)) device_.sizes.push_back(size);
    return position;
  }

  DeviceCode::Launch LaunchOf(const DeviceKernel& kernel) {
    DeviceCode::Launch launch{.entry = PtxEntry(kernels_.size()),
                              .block_threads = kernel.block,
                              .blocks = PositionOf(kernel.Blocks())};
    for (const Tensor& tensor : kernel.Tensors()) launch.arguments.push_back(PositionOf(tensor));
    for (const std::string& symbol : symbols_) {
      launch.sizes.push_back(PositionOf(Index::Symbol(symbol)));
    }
    device_.checks_indices |= Contains(kernel.stage.body, Op::kLookup);
    kernels_.push_back(kernel);
    return launch;
  }

  DeviceCode::Launch LaunchOf(const DeviceProgram::Call& call) {
    DeviceCode::Launch launch{
        .kind = backend_ == kCublasBackend ? kWhetCublasLaunch : kWhetCudnnLaunch,
        .library = call.call,
        .algorithm = call.algorithm,
        .epsilon = call.epsilon};
    for (const auto& [tensor, prepack] : call.call.arguments) {
      launch.arguments.push_back(prepack ? AddArgument({tensor, prepack}) : PositionOf(tensor));
    }
    for (const auto& [word, value] : call.call.symbolic) launch.sizes.push_back(PositionOf(value));
    return launch;
  }

  DeviceCode::Launch LaunchOf(const DeviceProgram::Copy& copy) {
    return {.kind = backend_ == kUploadBackend ? kWhetUpload : kWhetDownload,
            .arguments = {PositionOf(copy.to), PositionOf(copy.from)},
            .sizes = {PositionOf(ByteCount(copy.to))}};
  }

  const Program& workload_;
  const std::string& backend_;
  const std::set<std::string> symbols_;
  KernelCode code_;
  DeviceCode device_;
  std::map<std::string, int64_t> positions_;  // Among the call's arguments, by tensor.
  std::vector<DeviceKernel> kernels_;
};

}  // namespace

absl::StatusOr<KernelCode> CompileForDevice(const Program& workload, const Schedule& schedule) {
  WHET_ASSIGN_OR_RETURN(const DeviceProgram program, LowerForDevice(workload, schedule));
  return DeviceCompiler(workload, schedule.backend).Compile(program);
}

}  // namespace whet
