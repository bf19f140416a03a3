whet_test(service SOURCES daemon_test.cc USES whet_client whet_fake_worker whet_service)
