find_package(GTest REQUIRED)
whet_precompile(test <gmock/gmock.h> <gtest/gtest.h>)
target_compile_options(whet_pch_test PRIVATE -O0)
target_link_libraries(whet_pch_test PRIVATE GTest::gmock)

# whet_test(NAME SOURCES ... USES ...) makes the program and the CTest test NAME_test.
function(whet_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  add_executable(${name}_test ${ARG_SOURCES})
  set_target_properties(${name}_test PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  target_compile_options(${name}_test PRIVATE -O0)
  target_link_libraries(${name}_test PRIVATE ${ARG_USES} GTest::gmock GTest::gtest_main)
  target_precompile_headers(${name}_test REUSE_FROM whet_pch_test)
  add_test(NAME ${name}_test COMMAND ${name}_test --gtest_brief=1)
  set_tests_properties(${name}_test PROPERTIES TIMEOUT 900)
endfunction()

foreach(folder compiler/ir compiler/onnx compiler/schedule compiler/graph compiler/runtime
               compiler/codegen compiler/artifact compiler/backends database measure tuner client e2e bench fuzz)
  add_subdirectory(${folder})
endforeach()

# `python3` is looked up when a test runs: ./dev test puts one with the requirements first in PATH.
foreach(folder client/python packages)
  cmake_path(GET folder FILENAME name)
  add_test(NAME ${name} COMMAND python3 -m pytest -q -p no:cacheprovider tests/${folder}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_property(TEST ${name} PROPERTY TIMEOUT 900)
  set_property(TEST ${name} PROPERTY ENVIRONMENT WHET_PROGRAM=$<TARGET_FILE:whet>
    WHET_BUILD=${PROJECT_BINARY_DIR} PYTHONPATH=${PROJECT_SOURCE_DIR}/client/python)
endforeach()
