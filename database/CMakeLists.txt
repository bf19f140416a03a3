find_package(SQLite3 REQUIRED)

whet_library(database
  SOURCES columns.cc database.cc reader.cc schema.cc sqlite.cc writer_lock.cc
  USES whet_proto PRIVATE SQLite::SQLite3 PCH grpc)
