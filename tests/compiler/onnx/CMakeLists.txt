find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
whet_test(onnx SOURCES ${sources} USES whet_onnx onnx_proto)
set_source_files_properties(operators/conformance_test.cc PROPERTIES
  COMPILE_DEFINITIONS WHET_DEFAULT_ONNX_CASES="${PROJECT_SOURCE_DIR}/../shared/onnx-cases/cases")
