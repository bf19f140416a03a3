whet_library(backends SOURCES backends.cc USES whet_ir whet_schedule)
