file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
whet_test(ir SOURCES ${sources} USES whet_ir)
