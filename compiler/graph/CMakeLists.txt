find_package(OpenSSL REQUIRED COMPONENTS Crypto)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/(find_schedules|stored)\\.cc$")
whet_library(graph
  SOURCES ${sources}
  USES whet_backends whet_ir whet_schedule PRIVATE OpenSSL::Crypto)

whet_library(stored SOURCES find_schedules.cc stored.cc USES whet_graph whet_proto PCH grpc)
