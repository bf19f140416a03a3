file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
whet_library(ir SOURCES ${sources} USES whet_status)
