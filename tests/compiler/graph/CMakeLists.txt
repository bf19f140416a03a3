# Apart, so that an edit to a pass links neither LLVM nor the planner.
file(GLOB sources CONFIGURE_DEPENDS passes/*.cc)
whet_test(passes SOURCES ${sources} USES whet_graph_passes)

file(GLOB sources CONFIGURE_DEPENDS *.cc keys/*.cc planning/*.cc)
whet_test(graph SOURCES ${sources} USES whet_artifact whet_graph whet_judge)
