# The driver is built for each architecture whose kernels are tested.
foreach(architecture x86_64 aarch64)
  set(driver ${CMAKE_CURRENT_BINARY_DIR}/driver_${architecture})
  add_custom_command(OUTPUT ${driver}
    COMMAND ${WHET_CLANG} --target=${architecture}-linux-gnu -fuse-ld=lld -O1 -Wall -Wextra
            -I${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/driver.c -o ${driver}
    DEPENDS driver.c ${PROJECT_SOURCE_DIR}/compiler/runtime/call.h)
  list(APPEND drivers ${driver})
endforeach()
add_custom_target(kernel_drivers DEPENDS ${drivers})

file(GLOB sources CONFIGURE_DEPENDS *.cc)
whet_test(codegen SOURCES ${sources} ../ir/random_programs.cc USES whet_codegen whet_judge)
add_dependencies(codegen_test kernel_drivers)
set_property(SOURCE run_anywhere.cc PROPERTY COMPILE_DEFINITIONS
  WHET_DRIVERS="${CMAKE_CURRENT_BINARY_DIR}/driver_")
