#include "compiler/artifact/device/device_code.h"

namespace whet {
namespace {

void WriteLaunch(const DeviceCode::Launch& launch, const DeviceBinding& binding, DataImage& image,
                 WhetLaunch& written) {
  written = {.kind = launch.kind,
             .argument_count = std::ssize(launch.arguments),
             .size_count = std::ssize(launch.sizes),
             .block_threads = launch.block_threads,
             .blocks = binding.first_size + launch.blocks,
             .algorithm = launch.algorithm,
             .epsilon = launch.epsilon};
  image.PointToCopy(written.arguments, launch.arguments);
  std::vector<int64_t> sizes = launch.sizes;
  for (int64_t& position : sizes) position += binding.first_size;
  image.PointToCopy(written.sizes, sizes);
  if (!launch.entry.empty()) image.PointToText(written.entry, launch.entry);
  if (!launch.library) return;
  image.PointToCopy(written.operation, {launch.library->At(binding.typical)});
  std::vector<int64_t> words;
  for (const auto& [word, value] : launch.library->symbolic) words.push_back(word);
  image.PointToCopy(written.words, words);
}

}  // namespace

void WriteDeviceCall(const KernelCode& code, const DeviceBinding& binding, DataImage& image,
                     WhetDeviceCall& written) {
  const DeviceCode& device = *code.device;
  if (binding.ptx != nullptr) {
    image.Point(written.ptx, binding.ptx);
  } else if (!device.ptx.empty()) {
    image.PointToText(written.ptx, device.ptx);
  }
  written.checks_indices = device.checks_indices ? 1 : 0;
  auto* launches = image.New<WhetLaunch>(device.launches.size());
  image.Point(written.launches, launches);
  for (const DeviceCode::Launch& launch : device.launches) {
    WriteLaunch(launch, binding, image, launches[written.launch_count++]);
  }
  std::vector<WhetDeviceConstant> constants;
  for (int64_t i = 0; i < std::ssize(device.places); ++i) {
    if (device.places[i] != DeviceCode::Place::kConstant) continue;
    const Tensor& tensor = code.kernel.arguments[i].tensor;
    constants.push_back(
        {i + 1, binding.offsets[i],
         ElementCount(tensor.shape).Evaluate(binding.typical) * ByteSize(tensor.type)});
  }
  image.PointToCopy(written.constants, constants);
  written.constant_count = std::ssize(constants);
}

}  // namespace whet
