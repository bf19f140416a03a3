whet_test(runtime SOURCES choice_test.cc machine_test.cc pool_test.cc
  USES whet_runtime whet_schedule)
whet_test(opaque SOURCES opaque_test.cc USES whet_runtime_opaque whet_ir)
