file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cc)
whet_test(client SOURCES ${sources} USES whet_cli_run)
