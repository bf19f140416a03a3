pkg_check_modules(seccomp REQUIRED IMPORTED_TARGET libseccomp>=2.5)

file(GLOB sources CONFIGURE_DEPENDS judge/*.cc)
whet_library(judge SOURCES ${sources} USES whet_ir)

file(GLOB sources CONFIGURE_DEPENDS harness/*.cc)
whet_library(harness
  SOURCES ${sources}
  USES whet_artifact whet_judge whet_runtime_cuda whet_runtime_libraries)

file(GLOB sources CONFIGURE_DEPENDS *.cc rounds/*.cc)
whet_library(measure PCH grpc
  SOURCES ${sources}
  USES whet_harness whet_proto PRIVATE whet_log PkgConfig::seccomp)
set_source_files_properties(worker.cc PROPERTIES
  COMPILE_DEFINITIONS WHET_VERSION="${PROJECT_VERSION}")
