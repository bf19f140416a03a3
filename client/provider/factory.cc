// The library's entry points for ONNX Runtime, and the factory that makes each session's provider.

#include <cstdio>
#include <memory>
#include <span>
#include <string>

#include "client/provider/api.h"
#include "client/provider/provider.h"
#include "client/provider/settings.h"

namespace whet::provider {
namespace {

class Factory : public OrtEpFactory {
 public:
  explicit Factory(const char* runtime_version)
      : OrtEpFactory{kApiVersion}, runtime_version_(runtime_version) {
    GetName = [](const OrtEpFactory*) noexcept -> const char* { return kName; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "Whet"; };
    GetVendorId = [](const OrtEpFactory*) noexcept -> uint32_t { return 0; };
    GetVersion = [](const OrtEpFactory*) noexcept { return WHET_VERSION; };
    GetSupportedDevices = OfferFirstCpu;
    CreateEp = [](OrtEpFactory* self, const OrtHardwareDevice* const*,
                  const OrtKeyValuePairs* const*, size_t, const OrtSessionOptions* options,
                  const OrtLogger* logger, OrtEp** provider) noexcept {
      return Guard([&] {
        const std::string& version = static_cast<Factory*>(self)->runtime_version_;
        *provider = std::make_unique<Provider>(ReadSettings(options, version), logger).release();
      });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
      delete static_cast<Provider*>(provider);
    };

    // Tensors lie in the runtime's own memory, so Whet needs none of these.
    CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                         OrtAllocator** allocator) noexcept { return None(allocator); };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
    CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept {
      return None(transfer);
    };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
    CreateSyncStreamForDevice = [](OrtEpFactory*, const OrtMemoryDevice*, const OrtKeyValuePairs*,
                                   OrtSyncStreamImpl** stream) noexcept { return None(stream); };
  }

 private:
  template <typename T>
  static OrtStatus* None(T** result) {
    *result = nullptr;
    return nullptr;
  }

  static OrtStatus* OfferFirstCpu(OrtEpFactory* self, const OrtHardwareDevice* const* devices,
                                  size_t count, OrtEpDevice** offers, size_t room,
                                  size_t* offered) noexcept {
    *offered = 0;
    for (const OrtHardwareDevice* device : std::span(devices, room > 0 ? count : 0)) {
      if (Ort::GetApi().HardwareDevice_Type(device) != OrtHardwareDeviceType_CPU) continue;
      OrtStatus* status = Ort::GetEpApi().CreateEpDevice(self, device, nullptr, nullptr, offers);
      *offered = status ? 0 : 1;
      return status;
    }
    return nullptr;
  }

  const std::string runtime_version_;
};

OrtStatus* TooOld(const OrtApiBase& base) {
  char message[128];
  std::snprintf(message, sizeof message,
                "Whet's plug-in needs ONNX Runtime 1.%u or later, but this is %s", kApiVersion,
                base.GetVersionString());
  return base.GetApi(1)->CreateStatus(ORT_FAIL, message);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

OrtStatus* CreateEpFactories(const char* /*name*/, const OrtApiBase* base,
                             const OrtLogger* /*logger*/, OrtEpFactory** factories, size_t room,
                             size_t* count) noexcept {
  const OrtApi* api = base->GetApi(kApiVersion);
  if (!api) return TooOld(*base);
  Ort::InitApi(api);
  return Guard([&] {
    *count = 0;
    if (room == 0) return;
    factories[0] = std::make_unique<Factory>(base->GetVersionString()).release();
    *count = 1;
  });
}

OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) noexcept {
  delete static_cast<Factory*>(factory);
  return nullptr;
}
}
#pragma GCC visibility pop

}  // namespace whet::provider
