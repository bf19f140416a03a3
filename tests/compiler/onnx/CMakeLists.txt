find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED)

whet_test(onnx
  SOURCES conformance_test.cc file_test.cc onnx_model.cc operators_test.cc
  USES whet_onnx onnx_proto)
set_source_files_properties(conformance_test.cc PROPERTIES
  COMPILE_DEFINITIONS WHET_DEFAULT_ONNX_CASES="${PROJECT_SOURCE_DIR}/../shared/onnx-cases/cases")
