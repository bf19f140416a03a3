whet_library(harness
  SOURCES callable.cc cores.cc guarded_buffer.cc harness.cc host_memory.cc reference.cc stopwatch.cc
          test_data.cc
  USES whet_backends whet_codegen whet_runtime_libraries)
whet_library(measure PCH grpc
  SOURCES child.cc laboratory.cc supervisor.cc worker.cc
  USES whet_harness whet_proto)
set_source_files_properties(worker.cc PROPERTIES
  COMPILE_DEFINITIONS WHET_VERSION="${PROJECT_VERSION}")
