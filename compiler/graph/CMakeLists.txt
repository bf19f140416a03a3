find_package(OpenSSL REQUIRED COMPONENTS Crypto)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
whet_library(graph
  SOURCES ${sources}
  USES whet_backends whet_ir whet_schedule PRIVATE OpenSSL::Crypto)
