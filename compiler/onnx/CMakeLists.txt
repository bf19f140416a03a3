find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED)

whet_library(onnx
  SOURCES builder.cc contraction.cc convolution.cc elementwise.cc external_data.cc file.cc fold.cc
          gather.cc generator.cc import.cc inputs.cc matmul.cc node.cc normalization.cc
          operators.cc order.cc pool.cc quantize.cc rearrange.cc reduction.cc resize.cc shapes.cc
          view.cc widen.cc window.cc
  USES whet_ir
  PRIVATE onnx_proto)
