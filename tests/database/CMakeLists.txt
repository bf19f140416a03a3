whet_test(database SOURCES database_test.cc USES whet_database)
