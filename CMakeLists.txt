cmake_minimum_required(VERSION 3.25)
include(client/cmake/WhetAddModel.cmake)

# Inside another project, WHET_PROGRAM names a `whet` to use in place of building one.
if(NOT CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
  if(WHET_PROGRAM)
    add_executable(Whet::whet IMPORTED GLOBAL)
    set_target_properties(Whet::whet PROPERTIES IMPORTED_LOCATION "${WHET_PROGRAM}")
    return()
  elseif(CMAKE_CROSSCOMPILING)
    message(FATAL_ERROR "Models are compiled on this machine, so a cross build needs a whet that "
      "runs here: give -DWHET_PROGRAM=/path/to/whet, or install Whet and use find_package")
  endif()
endif()

# The one place where the version is written.
set(python_project ${CMAKE_CURRENT_SOURCE_DIR}/client/python/pyproject.toml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${python_project})
file(STRINGS ${python_project} version REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(Whet VERSION ${version} LANGUAGES C CXX)
if(NOT CMAKE_CXX_COMPILER_ID MATCHES "^(GNU|Clang)$" OR CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  message(FATAL_ERROR "Whet needs g++ 12 or later, or Clang 19: set CMAKE_CXX_COMPILER")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
if(NOT PROJECT_IS_TOP_LEVEL)
  # The build type is the other project's, and often has not been chosen.
  add_compile_options("$<$<CONFIG:>:-O2;-DNDEBUG>")
endif()
option(WHET_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare)
# Whet::client may go into a shared library. All targets agree, since they share precompiled headers.
add_compile_options(-fPIC -fno-semantic-interposition)
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # Debian builds Abseil with g++, whose names for some templates Clang 18 stopped producing.
  if(CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 18)
    add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fclang-abi-compat=17>)
  endif()
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Werror=thread-safety>)
  # std::stable_sort in libstdc++ 12 sets this warning off.
  add_compile_options(-Wno-deprecated-declarations)
endif()
include_directories(${PROJECT_SOURCE_DIR})
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/generated)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(absl REQUIRED)

# Parsing headers is most of the cost of a build, so each family of them is parsed once.
function(whet_precompile name)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/${name}.cc CONTENT "")
  add_library(whet_pch_${name} OBJECT ${PROJECT_BINARY_DIR}/generated/${name}.cc)
  target_precompile_headers(whet_pch_${name} PRIVATE
    <algorithm> <filesystem> <functional> <map> <memory> <optional> <random> <set> <span> <string>
    <thread> <vector> <absl/container/flat_hash_map.h> <absl/container/flat_hash_set.h>
    <absl/container/inlined_vector.h> <absl/status/statusor.h> <absl/strings/str_cat.h>
    <absl/strings/str_format.h> <absl/strings/str_join.h> <absl/strings/str_split.h>
    <absl/synchronization/mutex.h> <absl/time/time.h> ${ARGN})
endfunction()
whet_precompile(base)

# whet_library(NAME SOURCES ... [USES ...] [PRIVATE ...] [PCH family]) makes the target whet_NAME.
function(whet_library name)
  cmake_parse_arguments(ARG "" "PCH" "SOURCES;USES;PRIVATE" ${ARGN})
  add_library(whet_${name} STATIC ${ARG_SOURCES})
  target_link_libraries(whet_${name} PUBLIC ${ARG_USES} PRIVATE ${ARG_PRIVATE})
  if(NOT ARG_PCH)
    set(ARG_PCH base)
  endif()
  target_precompile_headers(whet_${name} REUSE_FROM whet_pch_${ARG_PCH})
endfunction()

foreach(folder proto compiler database measure tuner client)
  add_subdirectory(${folder})
endforeach()
add_executable(Whet::whet ALIAS whet)
add_library(Whet::client ALIAS whet_client)

if(PROJECT_IS_TOP_LEVEL)
  include(client/cmake/Install.cmake)
  include(client/cmake/Package.cmake)
endif()

if(WHET_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
