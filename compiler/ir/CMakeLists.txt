whet_library(ir
  SOURCES array.cc expr.cc index.cc index_bounds.cc index_divide.cc program.cc type.cc
  USES whet_status)
