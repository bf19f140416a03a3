pkg_check_modules(HTTPLIB REQUIRED cpp-httplib)
pkg_check_modules(SERVICE REQUIRED openssl prometheus-cpp-core)
find_library(WHET_GRPC_REFLECTION grpc++_reflection REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
whet_library(service
  SOURCES ${sources}
  USES whet_dashboard whet_log whet_tuner
  PRIVATE whet_stored ${HTTPLIB_LIBRARIES} ${SERVICE_LIBRARIES} ${WHET_GRPC_REFLECTION}
  PCH grpc)
# The layout of cpp-httplib's classes depends on the options that it was built with.
set_source_files_properties(http_server.cc PROPERTIES COMPILE_OPTIONS "${HTTPLIB_CFLAGS_OTHER}")
