file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cc)
whet_test(service SOURCES ${sources} USES whet_client whet_fake_worker whet_service)
