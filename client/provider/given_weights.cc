#include "client/provider/given_weights.h"

namespace whet::provider {

GivenWeights::GivenWeights(const OrtSessionOptions* options) {
  OrtSessionOptions* copy = nullptr;
  Ort::ThrowOnError(Ort::GetApi().CloneSessionOptions(options, &copy));
  copy_ = Ort::SessionOptions(copy);
  static float element = 0;
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  placeholder_ = Ort::Value::CreateTensor<float>(memory, &element, 1, nullptr, 0);
}

bool GivenWeights::Has(Ort::ConstValueInfo value) {
  if (!value.IsConstantInitializer()) return false;
  const auto [answer, is_new] = answers_.try_emplace(value.GetName());
  if (is_new) {
    const Ort::Status added(
        Ort::GetApi().AddInitializer(copy_, answer->first.c_str(), placeholder_));
    answer->second = !added.IsOK();
  }
  return answer->second;
}

}  // namespace whet::provider
