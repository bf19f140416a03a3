file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cc)
whet_test(database SOURCES ${sources} USES whet_client whet_service)

# For tests/bench/lookups.py.
add_executable(timed_calls EXCLUDE_FROM_ALL timed_calls.cc)
target_link_libraries(timed_calls PRIVATE whet_client)
set_target_properties(timed_calls PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
