find_package(GTest REQUIRED)
whet_precompile(test <gmock/gmock.h> <gtest/gtest.h>)
target_compile_options(whet_pch_test PRIVATE -O0)
target_link_libraries(whet_pch_test PRIVATE GTest::gmock)

# Tests run side by side, so the workers of each claim cores in a place of their own. With no sysfs
# to read, they take each CPU for a whole core, whatever the machine is like.
function(whet_add_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 900
    ENVIRONMENT "WHET_CORE_CLAIMS=${PROJECT_BINARY_DIR}/tests/${name}.cores;WHET_SYSFS=/dev/null")
endfunction()

# whet_test(NAME SOURCES ... USES ...) makes the program and the CTest test NAME_test.
function(whet_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  add_executable(${name}_test ${ARG_SOURCES})
  set_target_properties(${name}_test PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  target_compile_options(${name}_test PRIVATE -O0)
  target_link_libraries(${name}_test PRIVATE ${ARG_USES} GTest::gmock GTest::gtest_main)
  target_precompile_headers(${name}_test REUSE_FROM whet_pch_test)
  whet_add_test(${name}_test ${name}_test --gtest_brief=1)
endfunction()

# Makes the CTest test NAME of a file or folder of pytest tests. `python3` is looked up when it runs:
# ./dev test puts one with the requirements first in PATH.
function(whet_pytest name path)
  whet_add_test(${name} python3 -m pytest -q -p no:cacheprovider tests/${path})
  set_property(TEST ${name} PROPERTY WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT WHET_PROGRAM=$<TARGET_FILE:whet>
    WHET_BUILD=${PROJECT_BINARY_DIR} PYTHONPATH=${PROJECT_BINARY_DIR}/python
    ORT_DISABLE_TELEMETRY=1
    XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/tests/${name}.cache
    XDG_DATA_HOME=${PROJECT_BINARY_DIR}/tests/${name}.data)
endfunction()

foreach(folder compiler/ir compiler/onnx compiler/schedule compiler/graph compiler/runtime
               compiler/codegen compiler/artifact compiler/control compiler/backends
               compiler/device database
               measure tuner client gpu faults bench fuzz sanitizers)
  add_subdirectory(${folder})
endforeach()

# All that ./dev bench runs.
add_custom_target(benchmarks)
get_directory_property(programs DIRECTORY bench BUILDSYSTEM_TARGETS)
add_dependencies(benchmarks python_package timed_calls ${programs})

whet_pytest(packages packages)
file(GLOB stories CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} e2e/test_*.py)
foreach(file IN LISTS stories)
  string(REGEX REPLACE "^e2e/test_(.*)\\.py$" "e2e_\\1" name ${file})
  whet_pytest(${name} ${file})
endforeach()
