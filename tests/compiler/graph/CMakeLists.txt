file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
whet_test(graph SOURCES ${sources} USES whet_artifact whet_graph whet_judge)
