// Runs hand-made calls through the C runtime, on the stand-in.
#pragma once

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <deque>
#include <string>
#include <vector>

#include "compiler/runtime/cuda/calls.h"

namespace whet {

// One of the stand-in's counters.
inline int64_t StandInCount(const char* name) {
  void* const function = dlsym(dlopen(WHET_STAND_IN, RTLD_NOW | RTLD_NODELETE), "StandInCount");
  return reinterpret_cast<int64_t (*)(const char*)>(function)(name);
}

// At the end of each test it checks that nothing is left on the device.
class DeviceFixture : public testing::Test {
 protected:
  static constexpr const WhetDeviceFunctions& kFunctions = kWhetDeviceFunctions;

  void SetUp() override {
    for (const char* name : {"WHET_CUDA_DRIVER", "WHET_CUBLAS_LIBRARY", "WHET_CUDNN_LIBRARY"}) {
      setenv(name, WHET_STAND_IN, 1);
    }
    device = kFunctions.create(0, &status);
    ASSERT_NE(device, nullptr) << status.message;
  }

  void TearDown() override {
    Close();
    kFunctions.destroy(device);
    for (const char* name : {"handles", "bytes", "pushed"})
      EXPECT_EQ(StandInCount(name), 0) << name;
  }

  // Makes the context anew, for one call.
  bool Open(const WhetDeviceCall& call, const char* constants = nullptr) {
    Close();
    call_ = call;
    context = kFunctions.create_context(device, &tables_, constants, false, &status);
    return context != nullptr;
  }

  void Close() {
    for (WhetMapping& memory : memories_) kFunctions.resize(context, &memory, 0, &status);
    memories_.clear();
    kFunctions.destroy_context(context);
    context = nullptr;
  }

  template <typename T>
  void* Upload(const std::vector<T>& values) {
    WhetMapping& memory = memories_.emplace_back();
    const size_t bytes = values.size() * sizeof(T);
    EXPECT_TRUE(kFunctions.resize(context, &memory, bytes, &status)) << status.message;
    EXPECT_TRUE(WhetDeviceCopy(context, kWhetUpload, memory.data, values.data(), bytes));
    return memory.data;
  }

  std::vector<float> Download(const void* address, size_t count) {
    std::vector<float> values(count);
    WhetDeviceCopy(context, kWhetDownload, values.data(), address, count * sizeof(float));
    EXPECT_TRUE(Finish()) << status.message;
    return values;
  }

  const WhetCall* Queue(std::vector<void*> arguments, const std::vector<int64_t>& sizes = {}) {
    arguments.insert(arguments.begin(), static_cast<void*>(kFunctions.slots(context)));
    WhetCall& call = calls_.emplace_back(WhetCall{arguments.data(), sizes.data()});
    WhetDeviceKernel(&call);
    return &call;
  }

  bool Finish() { return kFunctions.finish(context, &out_of_range, &status); }

  WhetDevice* device = nullptr;
  WhetDeviceContext* context = nullptr;
  whet_status status = {};
  const WhetCall* out_of_range = nullptr;

 private:
  WhetDeviceCall call_ = {};
  const WhetDeviceTables tables_ = {&call_, 1};
  std::deque<WhetMapping> memories_;
  std::deque<WhetCall> calls_;
};

}  // namespace whet
