find_package(SQLite3 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc admin/*.cc sqlite/*.cc)
whet_library(database SOURCES ${sources} USES whet_proto PRIVATE SQLite::SQLite3 PCH grpc)

# Converts stored records for the planner, which does not depend on protobuf.
file(GLOB sources CONFIGURE_DEPENDS planning/*.cc)
whet_library(stored SOURCES ${sources} USES whet_graph whet_proto PCH grpc)
