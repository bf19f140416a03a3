file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
whet_test(measure SOURCES ${sources} USES whet_measure)
