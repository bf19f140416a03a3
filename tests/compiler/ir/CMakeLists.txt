whet_test(ir
  SOURCES evaluate_test.cc index_test.cc random_programs.cc text_test.cc verify_test.cc
  USES whet_ir)
