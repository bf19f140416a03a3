set(runtime checks.c checksum.c choice.c context.c control.c cpu.c frame.c memory.c model.c pool.c
  run.c sizes.c)
add_library(whet_runtime STATIC ${runtime})
target_compile_definitions(whet_runtime PRIVATE _GNU_SOURCE)
target_link_libraries(whet_runtime PUBLIC Threads::Threads)

set(libraries backend.c blas.c calls.c dnnl.c dnnl_activation.c dnnl_api.c dnnl_choice.c
  dnnl_steps.c dnnl_tensors.c exact_integers.c non_finite.c piece.c support.c)
list(TRANSFORM libraries PREPEND libraries/)
add_library(whet_runtime_libraries STATIC ${libraries})
target_compile_definitions(whet_runtime_libraries PRIVATE _GNU_SOURCE)
# It is timed in workers, so its loops are vectorised as they are in compiled models.
target_compile_options(whet_runtime_libraries PRIVATE -O2 -ftree-vectorize)
target_link_libraries(whet_runtime_libraries PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

file(GLOB cuda CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} cuda/*.c)
add_library(whet_runtime_cuda STATIC ${cuda})
target_compile_definitions(whet_runtime_cuda PRIVATE _GNU_SOURCE)
target_link_libraries(whet_runtime_cuda PUBLIC whet_runtime_libraries)
list(REMOVE_ITEM cuda cuda/probe.c)

file(GLOB opaque CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} opaque/*.c)
add_library(whet_runtime_opaque STATIC ${opaque})
target_compile_definitions(whet_runtime_opaque PRIVATE _GNU_SOURCE)
target_link_libraries(whet_runtime_opaque PUBLIC whet_runtime m)
list(REMOVE_ITEM opaque opaque/find.c)

find_program(WHET_CLANG NAMES clang-19 clang REQUIRED)
file(GLOB_RECURSE headers CONFIGURE_DEPENDS *.h)
add_custom_target(whet_model_runtime)

# Compiles the sources into one object per architecture, for Whet to link into compiled models. The
# flags are fixed: whatever Whet itself is built with, this code must run on any CPU and need only
# libc. An architecture whose C headers are missing gets an empty file.
function(whet_model_object name)
  set(unit ${PROJECT_BINARY_DIR}/generated/${name}.c)
  list(TRANSFORM ARGN REPLACE ".+" "#include \"compiler/runtime/\\0\"\n" OUTPUT_VARIABLE includes)
  string(JOIN "" includes ${includes})
  file(CONFIGURE OUTPUT ${unit} CONTENT "${includes}")

  set(flags_aarch64 -mno-outline-atomics)
  foreach(architecture x86_64 aarch64)
    set(object ${PROJECT_BINARY_DIR}/generated/${name}_${architecture}.o)
    set(cross_headers /usr/${architecture}-linux-gnu/include)
    set(command ${WHET_CLANG} --target=${architecture}-linux-gnu ${flags_${architecture}} -std=c17
      -O2 -Wall -Wextra -Wno-sign-compare -Wno-missing-field-initializers -fPIC -fvisibility=hidden
      -fno-stack-protector -fno-addrsig -D_GNU_SOURCE -I${PROJECT_SOURCE_DIR} -c ${unit}
      -o ${object})
    if(NOT architecture STREQUAL CMAKE_HOST_SYSTEM_PROCESSOR)
      if(EXISTS ${cross_headers}/stdio.h)
        list(APPEND command -nostdlibinc -isystem ${cross_headers})
      else()
        message(STATUS "No ${cross_headers}: Whet will not compile models for ${architecture}")
        set(command ${CMAKE_COMMAND} -E touch ${object})
      endif()
    endif()
    add_custom_command(OUTPUT ${object} COMMAND ${command} DEPENDS ${unit} ${ARGN} ${headers}
      VERBATIM)
    list(APPEND objects ${object})
  endforeach()
  add_custom_target(whet_${name}_objects DEPENDS ${objects})
  add_dependencies(whet_model_runtime whet_${name}_objects)
endfunction()

whet_model_object(model_runtime ${runtime} exports.c)
whet_model_object(model_libraries ${libraries})
whet_model_object(model_cuda ${cuda})
whet_model_object(model_opaque ${opaque})

# Only so that editors and linters know how this file is compiled.
add_library(whet_model_runtime_sources OBJECT EXCLUDE_FROM_ALL exports.c)
