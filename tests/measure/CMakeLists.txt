file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
whet_test(measure SOURCES ${sources} USES whet_measure)
