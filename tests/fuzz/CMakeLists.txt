option(WHET_FUZZ "Build the libFuzzer targets; tests/fuzz/run sets the flags that they need" OFF)

# Without the option these are never built, but editors and linters know how to compile them.
function(whet_fuzzer name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  if(WHET_FUZZ)
    add_executable(${name}_fuzzer ${name}_fuzzer.cc ${ARG_SOURCES})
    target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name}_fuzzer OBJECT EXCLUDE_FROM_ALL ${name}_fuzzer.cc)
  endif()
  target_link_libraries(${name}_fuzzer PRIVATE ${ARG_USES})
endfunction()

# Single sources stand in for libraries that would bring in LLVM and gRPC.
set(client ${PROJECT_SOURCE_DIR}/client)
whet_fuzzer(text USES whet_ir)
whet_fuzzer(onnx USES whet_onnx)
whet_fuzzer(npy SOURCES ${client}/cli/run/npy.cc ${client}/driver/files.cc
  ${PROJECT_SOURCE_DIR}/compiler/artifact/draft_file.cc USES whet_ir)
whet_fuzzer(packed USES whet_runtime whet_status)
