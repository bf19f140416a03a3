#include "client/provider/graph.h"

namespace whet::provider {

std::string ProviderOf(Ort::ConstNode node) {
  const char* name = nullptr;  // ConstNode::GetEpName does not expect it to stay so.
  Ort::ThrowOnError(Ort::GetApi().Node_GetEpName(node, &name));
  return name ? name : "";
}

std::vector<Ort::ConstValueInfo> ValuesReadBy(Ort::ConstNode node) {
  std::vector<Ort::ConstValueInfo> values = node.GetInputs();
  std::erase_if(values, [](Ort::ConstValueInfo value) { return !value; });
  for (const Ort::ConstValueInfo value : node.GetImplicitInputs()) values.push_back(value);
  return values;
}

std::vector<std::string> OutputNames(Ort::ConstNode node) {
  std::vector<std::string> names;
  for (const Ort::ConstValueInfo value : node.GetOutputs()) {
    if (value) names.push_back(value.GetName());
  }
  return names;
}

bool IsWeight(Ort::ConstValueInfo value) {
  return value.IsConstantInitializer() && value.TypeInfo().GetONNXType() == ONNX_TYPE_TENSOR &&
         value.TypeInfo().GetTensorTypeAndShapeInfo().GetElementType() !=
             ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING;
}

bool Captures(Ort::ConstGraph graph) {
  for (const Ort::ConstNode node : graph.GetNodes()) {
    for (const Ort::ConstValueInfo value : ValuesReadBy(node)) {
      if (value.IsFromOuterScope() && !value.IsConstantInitializer()) return true;
    }
  }
  return false;
}

}  // namespace whet::provider
