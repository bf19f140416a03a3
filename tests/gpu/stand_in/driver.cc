#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <set>
#include <sstream>
#include <utility>

#include "compiler/runtime/cuda/driver_api.h"
#include "tests/gpu/stand_in/device.h"
#include "tests/gpu/stand_in/ptx.h"

WHET_CUDA_FUNCTIONS(STAND_IN_DECLARE)

namespace stand_in {
namespace {

enum Error {
  kInvalidValue = 1,
  kInvalidDevice = 101,
  kInvalidContext = 201,
  kInvalidPtx = 218,
  kOperatingSystem = 304,
  kInvalidHandle = 400,
  kNotFound = 500,
  kIllegalAddress = 700,
  kCaptureUnsupported = 900,
  kCaptureInvalidated = 901,
};

// No address of the host has these bits.
constexpr uint64_t kFirstDeviceAddress = uint64_t{0xdd} << 48;
constexpr uint64_t kGapBytes = 1 << 16;

struct Allocation {
  std::vector<std::byte> owned;  // Empty for the host's pinned memory.
  std::byte* data = nullptr;
  size_t bytes = 0;
};

struct Driver {
  pid_t process = 0;
  std::string fault;  // Once set, it stays.
  uint64_t next_address = kFirstDeviceAddress;
  std::map<uint64_t, Allocation> allocations;
  std::set<void*> streams;
  std::map<std::string, int64_t> counters;
};

Driver& TheDriver() {
  static auto* const kDriver = new Driver;
  return *kDriver;
}

thread_local int pushed_contexts = 0;
thread_local Stream* capturing_stream = nullptr;

int64_t Setting(const char* name, int64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::atoll(text) : otherwise;
}

int64_t TotalBytes() { return Setting("STAND_IN_BYTES", int64_t{4} << 30); }

std::vector<std::string> GpuNames() {
  const char* listed = std::getenv("STAND_IN_GPUS");
  std::istringstream text(listed != nullptr ? listed : "NVIDIA Stand-in");
  std::vector<std::string> names;
  for (std::string name; std::getline(text, name, ',');) names.push_back(name);
  return names;
}

int CheckStarted() { return TheDriver().process == getpid() ? 0 : kCudaNotInitialized; }

// For a call that a capture does not allow.
int CheckOutsideCapture() {
  if (const int error = CheckContext()) return error;
  if (capturing_stream == nullptr) return 0;
  capturing_stream->spoiled = true;
  return kCaptureUnsupported;
}

bool IsOnHost(const void* address) {
  return address != nullptr && reinterpret_cast<uint64_t>(address) < kFirstDeviceAddress;
}

bool IsAllocated(const char* address, size_t bytes) {
  try {
    return !IsOnHost(address) && Resolve(reinterpret_cast<uint64_t>(address), bytes) != nullptr;
  } catch (const Fault&) {
    return false;
  }
}

// Counts a handle in or out, and returns success.
int Track(const char* kind, int64_t change) {
  Counter(kind) += change;
  return 0;
}

}  // namespace

std::mutex& DeviceMutex() {
  static auto* const kMutex = new std::mutex;
  return *kMutex;
}

int CheckContext() {
  if (const int error = CheckStarted()) return error;
  if (pushed_contexts == 0) return kInvalidContext;
  return TheDriver().fault.empty() ? 0 : kIllegalAddress;
}

int Submit(void* stream, std::function<void()> work) {
  if (const int error = CheckContext()) return error;
  if (!TheDriver().streams.contains(stream)) return kInvalidHandle;
  Stream& own = *static_cast<Stream*>(stream);
  (own.capturing ? own.captured : own.pending).push_back(std::move(work));
  return Track("issued", 1);
}

int64_t& Counter(const std::string& name) { return TheDriver().counters[name]; }

std::byte* Resolve(uint64_t address, size_t bytes) {
  std::map<uint64_t, Allocation>& allocations = TheDriver().allocations;
  if (auto found = allocations.upper_bound(address); found != allocations.begin()) {
    const auto& [start, allocation] = *--found;
    if (address - start + bytes <= allocation.bytes) return allocation.data + (address - start);
  }
  throw Fault("an illegal memory access was encountered");
}

float RoundToTf32(float value) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(value) & ~uint32_t{0x1fff});
}

}  // namespace stand_in

using namespace stand_in;  // NOLINT(google-build-using-namespace)

extern "C" int64_t StandInCount(const char* name) {
  const std::lock_guard lock(DeviceMutex());
  return Counter(name);
}

int cuInit(unsigned flags) {
  const std::lock_guard lock(DeviceMutex());
  if (flags != 0) return kInvalidValue;
  if (TheDriver().process != 0) return CheckStarted();
  const int local = socket(AF_UNIX, SOCK_SEQPACKET, 0);  // It is connected to nothing.
  if (local < 0) return kOperatingSystem;
  close(local);
  if (GpuNames().empty()) return kCudaNoDevice;
  TheDriver().process = getpid();
  return 0;
}

int cuDriverGetVersion(int* version) {
  *version = 13000;
  return 0;
}

int cuGetErrorString(int error, const char** text) {
  static const std::map<int, const char*> kTexts = {{kInvalidValue, "invalid argument"},
                                                    {kCudaOutOfMemory, "out of memory"},
                                                    {kInvalidContext, "invalid device context"},
                                                    {kOperatingSystem, "OS call failed"}};
  const std::lock_guard lock(DeviceMutex());
  *text = kTexts.contains(error) ? kTexts.at(error) : nullptr;
  if (error == kIllegalAddress) *text = TheDriver().fault.c_str();
  return *text != nullptr ? 0 : kInvalidValue;
}

int cuDeviceGetCount(int* count) {
  *count = static_cast<int>(GpuNames().size());
  return CheckStarted();
}

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return ordinal >= 0 && ordinal < std::ssize(GpuNames()) ? CheckStarted() : kInvalidDevice;
}

int cuDeviceGetName(char* name, int bytes, int device) {
  std::snprintf(name, bytes, "%s", GpuNames().at(device).c_str());
  return CheckStarted();
}

int cuDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  const int capability = static_cast<int>(Setting("STAND_IN_CAPABILITY", 90));
  *value = attribute == kCudaMajor ? capability / 10 : capability % 10;
  return attribute == kCudaMajor || attribute == kCudaMinor ? CheckStarted() : kInvalidValue;
}

int cuDevicePrimaryCtxRetain(void** context, int device) {
  const std::lock_guard lock(DeviceMutex());
  if (const int error = CheckStarted()) return error;
  Counter("last device") = device;
  *context = &TheDriver();
  return 0;
}

int cuCtxPushCurrent_v2(void* context) {
  const std::lock_guard lock(DeviceMutex());
  if (const int error = CheckStarted()) return error;
  if (context != &TheDriver()) return kInvalidContext;
  ++pushed_contexts;
  return Track("pushed", 1);
}

int cuCtxPopCurrent_v2(void** context) {
  const std::lock_guard lock(DeviceMutex());
  if (pushed_contexts == 0) return kInvalidContext;
  *context = &TheDriver();
  --pushed_contexts;
  return Track("pushed", -1);
}

int cuMemGetInfo_v2(size_t* free_bytes, size_t* total_bytes) {
  const std::lock_guard lock(DeviceMutex());
  *total_bytes = TotalBytes();
  *free_bytes = TotalBytes() - Counter("bytes");
  return CheckContext();
}

int cuMemAlloc_v2(char** address, size_t bytes) {
  const std::lock_guard lock(DeviceMutex());
  if (const int error = CheckOutsideCapture()) return error;
  if (bytes == 0) return kInvalidValue;
  if (static_cast<int64_t>(bytes) > TotalBytes() - Counter("bytes")) return kCudaOutOfMemory;
  Driver& driver = TheDriver();
  Allocation& made = driver.allocations[driver.next_address];
  made.owned.assign(bytes, std::byte{0xff});
  made.data = made.owned.data();
  made.bytes = bytes;
  *address = std::bit_cast<char*>(driver.next_address);
  driver.next_address += (bytes / kGapBytes + 2) * kGapBytes;
  return Track("bytes", static_cast<int64_t>(bytes));
}

int cuMemFree_v2(char* address) {
  const std::lock_guard lock(DeviceMutex());
  if (const int error = CheckOutsideCapture()) return error;
  const auto freed = TheDriver().allocations.extract(reinterpret_cast<uint64_t>(address));
  return freed ? Track("bytes", -static_cast<int64_t>(freed.mapped().bytes)) : kInvalidValue;
}

int cuMemHostAlloc(void** memory, size_t bytes, unsigned flags) {
  const std::lock_guard lock(DeviceMutex());
  if (const int error = CheckOutsideCapture()) return error;
  if (flags != kCudaDeviceMap) return kInvalidValue;
  auto* data = static_cast<std::byte*>(std::memset(std::malloc(bytes), 0xff, bytes));
  TheDriver().allocations[reinterpret_cast<uint64_t>(data)] = {{}, data, bytes};
  *memory = data;
  return Track("handles", 1);
}

int cuMemHostGetDevicePointer_v2(char** address, void* memory, unsigned flags) {
  *address = static_cast<char*>(memory);
  return flags == 0 ? 0 : kInvalidValue;
}

int cuMemFreeHost(void* memory) {
  const std::lock_guard lock(DeviceMutex());
  if (TheDriver().allocations.erase(reinterpret_cast<uint64_t>(memory)) == 0) return kInvalidValue;
  std::free(memory);
  return Track("handles", -1);
}

int cuMemcpyHtoDAsync_v2(char* to, const void* from, size_t bytes, void* stream) {
  const std::lock_guard lock(DeviceMutex());
  if (const int error = CheckOutsideCapture()) return error;
  if (!IsAllocated(to, bytes) || !IsOnHost(from)) return kInvalidValue;
  Counter("uploaded bytes") += static_cast<int64_t>(bytes);
  return Submit(stream,
                [=] { std::memcpy(Resolve(reinterpret_cast<uint64_t>(to), bytes), from, bytes); });
}

int cuMemcpyDtoHAsync_v2(void* to, char* from, size_t bytes, void* stream) {
  const std::lock_guard lock(DeviceMutex());
  if (const int error = CheckOutsideCapture()) return error;
  if (!IsAllocated(from, bytes) || !IsOnHost(to)) return kInvalidValue;
  return Submit(stream,
                [=] { std::memcpy(to, Resolve(reinterpret_cast<uint64_t>(from), bytes), bytes); });
}

int cuMemsetD32Async(char* to, unsigned value, size_t count, void* stream) {
  const std::lock_guard lock(DeviceMutex());
  const auto elements = static_cast<int64_t>(count);
  return Submit(stream,
                [=] { std::fill_n(Floats(to, elements), count, std::bit_cast<float>(value)); });
}

int cuStreamCreate(void** stream, unsigned flags) {
  const std::lock_guard lock(DeviceMutex());
  if (const int error = CheckContext()) return error;
  if (flags != kCudaNonBlocking) return kInvalidValue;
  TheDriver().streams.insert(*stream = new Stream);
  return Track("handles", 1);
}

int cuStreamDestroy_v2(void* stream) {
  const std::lock_guard lock(DeviceMutex());
  if (TheDriver().streams.erase(stream) == 0) return kInvalidHandle;
  delete static_cast<Stream*>(stream);
  return Track("handles", -1);
}

int cuStreamSynchronize(void* stream) {
  const std::lock_guard lock(DeviceMutex());
  if (const int error = CheckOutsideCapture()) return error;
  if (!TheDriver().streams.contains(stream)) return kInvalidHandle;
  try {
    for (const auto& work : std::exchange(static_cast<Stream*>(stream)->pending, {})) work();
  } catch (const Fault& fault) {
    TheDriver().fault = fault.what();
  }
  return CheckContext();
}

int cuStreamBeginCapture_v2(void* stream, int mode) {
  const std::lock_guard lock(DeviceMutex());
  if (const int error = CheckOutsideCapture()) return error;
  if (mode != kCudaCaptureThreadLocal || !TheDriver().streams.contains(stream))
    return kInvalidValue;
  capturing_stream = static_cast<Stream*>(stream);
  capturing_stream->capturing = true;
  capturing_stream->spoiled = Setting("STAND_IN_SPOILS_CAPTURES", 0) != 0;
  return 0;
}

int cuStreamEndCapture(void* stream, void** graph) {
  const std::lock_guard lock(DeviceMutex());
  if (stream != capturing_stream) return kInvalidValue;
  Stream& own = *std::exchange(capturing_stream, nullptr);
  own.capturing = false;
  Work work = std::exchange(own.captured, {});
  *graph = own.spoiled ? nullptr : new Work(std::move(work));
  return own.spoiled ? kCaptureInvalidated : Track("handles", 1);
}

int cuGraphInstantiateWithFlags(void** executable, void* graph, uint64_t flags) {
  const std::lock_guard lock(DeviceMutex());
  if (flags != 0) return kInvalidValue;
  *executable = new Work(*static_cast<Work*>(graph));
  return Track("handles", 1);
}

int cuGraphDestroy(void* graph) {
  const std::lock_guard lock(DeviceMutex());
  delete static_cast<Work*>(graph);
  return Track("handles", -1);
}

int cuGraphExecDestroy(void* executable) { return cuGraphDestroy(executable); }

int cuGraphLaunch(void* executable, void* stream) {
  const std::lock_guard lock(DeviceMutex());
  ++Counter("graph launches");
  return Submit(stream, [executable] {
    for (const auto& work : *static_cast<Work*>(executable)) work();
  });
}

int cuModuleLoadDataEx(void** module, const void* image, unsigned count, int* options,
                       void** values) {
  const std::lock_guard lock(DeviceMutex());
  if (const int error = CheckOutsideCapture()) return error;
  try {
    *module = new Module(ParsePtx(static_cast<const char*>(image)));
    ++Counter("modules loaded");
    return Track("handles", 1);
  } catch (const Fault& fault) {
    if (count == 2 && options[0] == kCudaJitErrorLog && options[1] == kCudaJitErrorLogBytes) {
      std::snprintf(static_cast<char*>(values[0]), reinterpret_cast<size_t>(values[1]), "%s",
                    fault.what());
    }
    return kInvalidPtx;
  }
}

int cuModuleUnload(void* module) {
  const std::lock_guard lock(DeviceMutex());
  delete static_cast<Module*>(module);
  return Track("handles", -1);
}

int cuModuleGetFunction(void** function, void* module, const char* name) {
  const std::lock_guard lock(DeviceMutex());
  Module& entries = *static_cast<Module*>(module);
  if (!entries.contains(name)) return kNotFound;
  *function = &entries.at(name);
  return CheckContext();
}

int cuLaunchKernel(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   void* stream, void** parameters, void** extra) {
  const std::lock_guard lock(DeviceMutex());
  const auto* entry = static_cast<const Entry*>(function);
  if (grid_x == 0 || grid_x > INT32_MAX || block_x == 0 || block_x > entry->most_threads ||
      grid_y * grid_z * block_y * block_z != 1 || shared_bytes != 0 || extra != nullptr) {
    return kInvalidValue;
  }
  std::vector<uint64_t> values(entry->parameter_count);
  for (size_t i = 0; i < values.size(); ++i)
    std::memcpy(&values[i], parameters[i], sizeof values[i]);
  return Submit(stream, [=] {
    if (block_x == Setting("STAND_IN_FAULTY_BLOCK", 0)) Resolve(0, 1);
    RunGrid(*entry, grid_x, block_x, values);
  });
}
