pkg_check_modules(XGBOOST REQUIRED xgboost)

file(GLOB sources CONFIGURE_DEPENDS *.cc jobs/*.cc search/*.cc)
whet_library(tuner
  SOURCES ${sources}
  USES whet_database whet_stored PRIVATE ${XGBOOST_LIBRARIES} PCH grpc)

add_subdirectory(dashboard)
add_subdirectory(service)
