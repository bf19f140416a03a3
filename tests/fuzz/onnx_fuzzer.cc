// Whatever is imported must be fit to send to a daemon, which reads it as text.

#include <cstddef>
#include <cstdint>
#include <string>

#include "compiler/ir/text/text.h"
#include "proto/status.h"
#include "tests/compiler/onnx/in_memory.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  whet::ModelOptions options;
  if (bytes.find("seq") != std::string_view::npos) options.ranges["seq"] = {.range = {1, 8}};
  const absl::StatusOr<whet::Model> model = whet::ImportInMemory(bytes, options);
  if (!model.ok()) return 0;
  const std::string text = whet::ToString(model->program);
  const absl::Status status = whet::ParseProgram(text).status();
  WHET_CHECK(status.ok(), status.message(), "\n", text);
  return 0;
}
