find_package(SQLite3 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
whet_library(database SOURCES ${sources} USES whet_proto PRIVATE SQLite::SQLite3 PCH grpc)
