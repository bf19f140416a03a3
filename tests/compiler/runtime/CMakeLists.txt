whet_test(runtime SOURCES machine_test.cc pool_test.cc USES whet_runtime whet_schedule)
