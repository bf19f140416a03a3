find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED)

whet_test(control SOURCES import_test.cc random_test.cc USES whet_onnx whet_artifact onnx onnx_proto)
