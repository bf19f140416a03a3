file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
whet_test(database SOURCES ${sources} USES whet_database)
