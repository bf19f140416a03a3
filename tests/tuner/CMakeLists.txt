add_library(whet_fake_worker STATIC fake_worker.cc)
target_link_libraries(whet_fake_worker PUBLIC whet_tuner)

file(GLOB sources CONFIGURE_DEPENDS *_test.cc jobs/*_test.cc search/*_test.cc)
whet_test(tuner SOURCES ${sources} USES whet_client whet_service whet_fake_worker)

add_subdirectory(dashboard)
add_subdirectory(service)
