include(native/programs.cmake)

# For service.py.
add_executable(simulated_workers EXCLUDE_FROM_ALL simulated_workers.cc)
target_link_libraries(simulated_workers PRIVATE whet_fake_worker GTest::gmock)
set_target_properties(simulated_workers PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
