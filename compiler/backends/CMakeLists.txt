file(GLOB device CONFIGURE_DEPENDS device/*.cc)
whet_library(backends
  SOURCES backends.cc convolution.cc image.cc installed_device.cc layer.cc library_call.cc matmul.cc
          pool.cc rowwise.cc view.cc ${device}
  USES whet_ir whet_schedule
  PRIVATE whet_runtime_cuda whet_runtime_libraries)
