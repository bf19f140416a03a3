file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
whet_test(measure SOURCES ${sources} USES whet_measure)
# rounds/entry_points_test.cc watches these calls of the runtime.
target_link_options(measure_test PRIVATE
  LINKER:--wrap=WhetModelCreate,--wrap=MODEL_context_create,--wrap=MODEL_run)
