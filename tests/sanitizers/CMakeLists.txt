# What ThreadSanitizer needs beyond its flag. tests/sanitizers/run sets that.
add_library(whet_grpc_ordering OBJECT EXCLUDE_FROM_ALL grpc_ordering.cc)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=thread")
  foreach(test database_test service_test tuner_test)
    target_link_libraries(${test} PRIVATE whet_grpc_ordering)
  endforeach()
  # The loader would run the code that picks a clone before the sanitizer has started.
  target_compile_options(whet_ir PRIVATE "-Dtarget_clones(...)=")
endif()
