find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
whet_library(onnx
  SOURCES ${sources}
  USES whet_ir
  PRIVATE onnx_proto)
