whet_test(dashboard SOURCES dashboard_test.cc loop_nest_test.cc USES whet_dashboard whet_database)
