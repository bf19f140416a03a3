file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
whet_test(schedule SOURCES ${sources} USES whet_schedule)
