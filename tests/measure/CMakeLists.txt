whet_test(measure SOURCES harness_test.cc worker_test.cc USES whet_measure)
