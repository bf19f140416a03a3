find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
find_library(WHET_LLD_ELF lldELF HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
find_library(WHET_LLD_COMMON lldCommon HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
find_package(ZLIB REQUIRED)
find_library(WHET_ZSTD NAMES zstd libzstd.so.1 REQUIRED)
# By its real path: a search path that leads to Debian's link would hide it from the .deb's Depends.
get_target_property(llvm_library LLVM LOCATION)
file(REAL_PATH ${llvm_library} llvm_library)

whet_precompile(llvm <llvm/IR/IRBuilder.h> <llvm/IR/Module.h> <llvm/Target/TargetMachine.h>)
target_include_directories(whet_pch_llvm SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})

file(GLOB sources CONFIGURE_DEPENDS *.cc)
whet_library(codegen PCH llvm
  SOURCES ${sources}
  USES whet_ir whet_schedule whet_runtime
  PRIVATE ${WHET_LLD_ELF} ${WHET_LLD_COMMON} ${llvm_library} ZLIB::ZLIB ${WHET_ZSTD} ${CMAKE_DL_LIBS})
target_include_directories(whet_codegen SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
