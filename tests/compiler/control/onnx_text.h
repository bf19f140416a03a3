// Imports models that are written in ONNX's text form.
#pragma once

#include <onnx/defs/parser.h>

#include <string>

#include "tests/compiler/onnx/in_memory.h"

namespace whet {

// `graph` has no name, as in `(float[2] x) => (float[] y) { y = Neg(x) }`.
inline absl::StatusOr<Model> ImportText(const std::string& graph,
                                        const ModelOptions& options = {}) {
  const std::string text = Cat(R"(<ir_version: 8, opset_import: ["": 17]> main )", graph);
  onnx::ModelProto model;
  const onnx::Common::Status status = onnx::OnnxParser::Parse(model, text.c_str());
  WHET_CHECK(status.IsOK(), status.ErrorMessage());
  return ImportInMemory(model.SerializeAsString(), options);
}

}  // namespace whet
