whet_test(artifact
  SOURCES c_program_test.cc executable_test.cc flow_test.cc library_test.cc parts_test.cc struct_size_test.cc
  USES whet_artifact)
set_property(SOURCE c_program_test.cc PROPERTY COMPILE_DEFINITIONS
  WHET_CLANG="${WHET_CLANG}" WHET_USER_PROGRAM="${CMAKE_CURRENT_SOURCE_DIR}/user_program.c")
