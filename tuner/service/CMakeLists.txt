whet_library(service SOURCES daemon.cc USES whet_tuner PCH grpc)
