# Whet::client. Only the header under include/ is public.
whet_library(client
  SOURCES client.cc public_client.cc
  USES whet_proto PRIVATE whet_database whet_stored whet_schedule PCH grpc)
target_include_directories(whet_client INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)

file(GLOB sources CONFIGURE_DEPENDS driver/*.cc)
whet_library(driver PCH grpc
  SOURCES ${sources}
  USES whet_artifact whet_client whet_database whet_graph whet_measure whet_onnx whet_service)

file(GLOB sources CONFIGURE_DEPENDS report/*.cc)
whet_library(report SOURCES ${sources} USES whet_driver PCH grpc)

file(GLOB sources CONFIGURE_DEPENDS cli/*.cc)
list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
whet_library(cli SOURCES ${sources} USES whet_driver whet_report PCH grpc)
# CLI11 takes long to optimise, and runs once.
set_source_files_properties(cli/command.cc PROPERTIES
  COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS WHET_VERSION="${PROJECT_VERSION}"
  SKIP_PRECOMPILE_HEADERS ON)

add_executable(whet cli/main.cc)
# Sessions key their cache by the build ID.
target_link_options(whet PRIVATE LINKER:--build-id=sha1)
foreach(folder db fleet run session)
  file(GLOB sources CONFIGURE_DEPENDS cli/${folder}/*.cc)
  whet_library(cli_${folder} SOURCES ${sources} USES whet_cli PCH grpc)
  target_link_libraries(whet PRIVATE whet_cli_${folder})
endforeach()

# What runs inside other programs. The extension and the plug-in are built into the package.
set(WHET_PACKAGE_FOLDER ${PROJECT_BINARY_DIR}/python/whet)

# whet_host_library(TARGET EXPORTS symbol...) puts a MODULE library in the package, and hides all its
# other symbols from the program that loads it. It shares that program's libstdc++.
function(whet_host_library target)
  cmake_parse_arguments(ARG "" "" "EXPORTS" ${ARGN})
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${target}.exports)
  file(CONFIGURE OUTPUT ${script} CONTENT "{ global: ${ARG_EXPORTS}; local: *; };\n")
  set_target_properties(${target} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${WHET_PACKAGE_FOLDER} LINK_DEPENDS ${script}
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_link_options(${target} PRIVATE
    LINKER:--version-script=${script} LINKER:--gc-sections,--as-needed,--build-id=sha1)
  add_dependencies(python_package ${target})
endfunction()

if(PROJECT_IS_TOP_LEVEL)
  add_custom_target(python_package)
  add_dependencies(python_package whet)
  include(cmake/OnnxRuntime.cmake)
  foreach(folder session provider python)
    add_subdirectory(${folder})
  endforeach()
endif()
