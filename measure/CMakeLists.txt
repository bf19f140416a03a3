pkg_check_modules(seccomp REQUIRED IMPORTED_TARGET libseccomp>=2.5)

whet_library(judge SOURCES hard_data.cc quantiser_scales.cc reference.cc test_data.cc USES whet_ir)
whet_library(harness
  SOURCES callable.cc cores.cc guarded_buffer.cc harness.cc host_memory.cc stopwatch.cc workshop.cc
  USES whet_backends whet_codegen whet_judge whet_runtime_libraries)
whet_library(measure PCH grpc
  SOURCES agreement.cc child.cc core_claims.cc daemon_link.cc laboratory.cc model_data.cc
          model_loader.cc model_round.cc model_steps.cc model_weights.cc round.cc sandbox.cc
          schedule_round.cc self_test.cc supervisor.cc worker.cc
  USES whet_harness whet_proto PRIVATE whet_artifact whet_log PkgConfig::seccomp)
set_source_files_properties(worker.cc PROPERTIES
  COMPILE_DEFINITIONS WHET_VERSION="${PROJECT_VERSION}")
