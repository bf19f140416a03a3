file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
whet_library(schedule SOURCES ${sources} USES whet_ir PRIVATE whet_runtime)
