find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
add_subdirectory(static_llvm)

whet_precompile(llvm <llvm/IR/IRBuilder.h> <llvm/IR/Module.h> <llvm/Target/TargetMachine.h>)
target_include_directories(whet_pch_llvm SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})

file(GLOB sources CONFIGURE_DEPENDS *.cc attention/*.cc ptx/*.cc tile/*.cc)
whet_library(codegen PCH llvm
  SOURCES ${sources}
  USES whet_ir whet_schedule whet_runtime
  PRIVATE whet_llvm ${CMAKE_DL_LIBS})
target_include_directories(whet_codegen SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
