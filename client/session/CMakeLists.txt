file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(whet_session STATIC ${sources})
set_target_properties(whet_session PROPERTIES
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_link_libraries(whet_session PRIVATE whet_runtime whet_runtime_cuda Threads::Threads
  ${CMAKE_DL_LIBS})
