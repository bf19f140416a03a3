// Runs a model with one float input on ones, and prints the start of its first output.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <iostream>
#include <string>
#include <unordered_map>
#include <vector>

namespace {

// All that Whet needs.
void UseWhet(Ort::Env& env, Ort::SessionOptions& options, const char* plugin) {
  env.RegisterExecutionProviderLibrary("whet", plugin);
  std::vector<Ort::ConstEpDevice> devices;
  for (const Ort::ConstEpDevice device : env.GetEpDevices()) {
    if (device.EpName() == std::string("WhetExecutionProvider")) devices.push_back(device);
  }
  const std::unordered_map<std::string, std::string> whet_options = {{"threads", "2"}};
  options.AppendExecutionProvider_V2(env, devices, whet_options);
}

void RunOnOnes(Ort::Session& session) {
  std::vector<int64_t> shape = session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
  std::replace(shape.begin(), shape.end(), -1, 1);  // Free dimensions.
  Ort::AllocatorWithDefaultOptions allocator;
  Ort::Value input = Ort::Value::CreateTensor<float>(allocator, shape.data(), shape.size());
  std::fill_n(input.GetTensorMutableData<float>(),
              input.GetTensorTypeAndShapeInfo().GetElementCount(), 1.0F);

  const std::string names[] = {session.GetInputNames().at(0), session.GetOutputNames().at(0)};
  const char* input_name = names[0].c_str();
  const char* output_name = names[1].c_str();
  const std::vector<Ort::Value> outputs =
      session.Run(Ort::RunOptions(), &input_name, &input, 1, &output_name, 1);

  const size_t count = outputs[0].GetTensorTypeAndShapeInfo().GetElementCount();
  for (size_t i = 0; i < std::min<size_t>(count, 8); ++i) {
    std::cout << outputs[0].GetTensorData<float>()[i] << "\n";
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: example libwhet_provider.so MODEL.onnx\n";
    return 2;
  }
  try {
    Ort::Env env;
    Ort::SessionOptions options;
    UseWhet(env, options, argv[1]);
    Ort::Session session(env, argv[2], options);
    RunOnOnes(session);
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
