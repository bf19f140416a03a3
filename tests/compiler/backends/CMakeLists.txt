whet_test(backends
  SOURCES declarations_test.cc model_test.cc near_misses_test.cc patterns_test.cc
  USES whet_artifact whet_harness)
set_property(SOURCE model_test.cc PROPERTY COMPILE_DEFINITIONS WHET_CLANG="${WHET_CLANG}")
