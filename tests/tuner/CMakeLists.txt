whet_test(tuner SOURCES daemon_test.cc fake_worker.cc search_test.cc tuner_test.cc
  USES whet_client whet_tuner)
