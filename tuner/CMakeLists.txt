pkg_check_modules(XGBOOST REQUIRED xgboost)

whet_library(tuner
  SOURCES cost_model.cc daemon.cc job.cc local_model.cc outline.cc point.cc search.cc tuner.cc
  USES whet_database whet_graph whet_schedule PRIVATE ${XGBOOST_LIBRARIES} PCH grpc)
