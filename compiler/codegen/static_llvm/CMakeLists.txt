# The target whet_llvm: LLD and the parts of LLVM that Whet uses, from their archives. So the program
# needs no LLVM where it runs, and does not relocate all of it each time that it starts.
set(targets X86 AArch64 NVPTX)

find_library(WHET_LLD_ELF lldELF HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
find_library(WHET_LLD_COMMON lldCommon HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
llvm_map_components_to_libnames(libraries
  ${targets} InterfaceStub LTO ObjCopy Option Passes RuntimeDyld)
# Debian packages Polly apart.
set_property(TARGET LLVMExtensions PROPERTY INTERFACE_LINK_LIBRARIES LLVMSupport)

set(left_out ${LLVM_TARGETS_TO_BUILD})
list(REMOVE_ITEM left_out ${targets})
list(TRANSFORM left_out REPLACE ".+" "WHET_LEAVE_OUT(\\0)\n")
string(JOIN "" left_out ${left_out})
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/left_out_targets.inc CONTENT "${left_out}")

add_library(whet_llvm_stand_ins STATIC stand_ins.cc)
target_include_directories(whet_llvm_stand_ins SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(whet_llvm_stand_ins PRIVATE ${libraries})

add_library(whet_llvm INTERFACE)
target_link_libraries(whet_llvm INTERFACE ${WHET_LLD_ELF} ${WHET_LLD_COMMON} whet_llvm_stand_ins)
# Without these, every program would also load Z3, and hold twice as much of LLVM.
target_link_options(whet_llvm INTERFACE LINKER:--as-needed,--gc-sections)
