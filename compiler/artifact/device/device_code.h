// What a GPU does for one workload under one schedule.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "compiler/artifact/elf_data.h"
#include "compiler/artifact/kernel_code.h"
#include "compiler/runtime/cuda/tables.h"

namespace whet {

// The arguments of its call are a slot, then Kernel::arguments, then the temporaries.
struct DeviceCode {
  enum class Place : uint8_t {
    kDevice,
    kHost,      // The source of an upload, or the result of a download.
    kConstant,  // In the packed weights, from where the runtime uploads it once.
  };

  // As WhetLaunch.
  struct Launch {
    WhetLaunchKind kind = kWhetKernelLaunch;
    std::vector<int64_t> arguments;
    std::vector<int64_t> sizes;  // These and `blocks` are positions in DeviceCode::sizes.
    std::string entry;
    int64_t block_threads = 0;
    int64_t blocks = 0;
    std::optional<LibraryCall> library;
    int64_t algorithm = 0;
    double epsilon = 0;
  };

  std::vector<Place> places;  // One for each of Kernel::arguments.
  // The bytes of each piece of the device's memory that only this call uses.
  std::vector<Extent> temporaries;
  // What the launches need among the sizes of the call. All extents are in the workload's symbols.
  std::vector<Extent> sizes;
  std::vector<Launch> launches;
  std::string ptx;
  bool checks_indices = false;
};

// Where a call finds what it needs.
struct DeviceBinding {
  Sizes typical;           // Of the workload's symbols.
  int64_t first_size = 0;  // Of DeviceCode::sizes, in WhetCall::sizes.
  // For each of Kernel::arguments that is constant, its offset in the packed weights. The others'
  // are ignored.
  std::vector<int64_t> offsets;
  const char* ptx = nullptr;  // DeviceCode::ptx, if the image has it already.
};

// `written` lies in `image`, and `code` has a DeviceCode.
void WriteDeviceCall(const KernelCode& code, const DeviceBinding& binding, DataImage& image,
                     WhetDeviceCall& written);

}  // namespace whet
