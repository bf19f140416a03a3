add_library(whet_runtime STATIC cpu.c frame.c pool.c)
target_compile_definitions(whet_runtime PRIVATE _GNU_SOURCE)
target_link_libraries(whet_runtime PUBLIC Threads::Threads)

# The whole runtime as one object per architecture, which Whet links into every compiled model. The
# flags are fixed: whatever Whet itself is built with, this code must run on any CPU and need only
# libc. An architecture whose C headers are missing gets an empty file.
find_program(WHET_CLANG NAMES clang-19 clang REQUIRED)
set(unit ${PROJECT_BINARY_DIR}/generated/model_runtime.c)
set(sources checks.c cpu.c frame.c model.c pool.c)
list(TRANSFORM sources REPLACE ".+" "#include \"compiler/runtime/\\0\"\n" OUTPUT_VARIABLE includes)
string(JOIN "" includes ${includes})
file(CONFIGURE OUTPUT ${unit} CONTENT "${includes}")
file(GLOB headers CONFIGURE_DEPENDS *.h)

set(flags_aarch64 -mno-outline-atomics)
foreach(architecture x86_64 aarch64)
  set(object ${PROJECT_BINARY_DIR}/generated/model_runtime_${architecture}.o)
  set(cross_headers /usr/${architecture}-linux-gnu/include)
  set(command ${WHET_CLANG} --target=${architecture}-linux-gnu ${flags_${architecture}} -std=c17 -O2
    -Wall -Wextra -Wno-sign-compare -fPIC -fvisibility=hidden -fno-stack-protector -fno-addrsig
    -D_GNU_SOURCE -I${PROJECT_SOURCE_DIR} -c ${unit} -o ${object})
  if(NOT architecture STREQUAL CMAKE_HOST_SYSTEM_PROCESSOR)
    if(EXISTS ${cross_headers}/stdio.h)
      list(APPEND command -nostdlibinc -isystem ${cross_headers})
    else()
      message(STATUS "No ${cross_headers}: Whet will not compile models for ${architecture}")
      set(command ${CMAKE_COMMAND} -E touch ${object})
    endif()
  endif()
  add_custom_command(OUTPUT ${object} COMMAND ${command} DEPENDS ${unit} ${sources} ${headers}
    VERBATIM)
  list(APPEND objects ${object})
endforeach()
add_custom_target(whet_model_runtime DEPENDS ${objects})

# Only so that editors and linters know how these files are compiled.
add_library(whet_model_runtime_sources OBJECT EXCLUDE_FROM_ALL checks.c model.c)
target_compile_definitions(whet_model_runtime_sources PRIVATE _GNU_SOURCE)
