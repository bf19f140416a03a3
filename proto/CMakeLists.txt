add_library(whet_status INTERFACE)
target_link_libraries(whet_status INTERFACE
  absl::status absl::statusor absl::strings absl::str_format absl::time absl::flat_hash_map
  absl::flat_hash_set absl::inlined_vector absl::cleanup absl::synchronization)

# Not by pkg-config, which takes half a minute to walk what gRPC needs of Abseil.
foreach(name grpc++ grpc gpr protobuf)
  find_library(WHET_LIB_${name} ${name} REQUIRED)
  list(APPEND rpc_libraries ${name})
endforeach()
find_program(WHET_PROTOC protoc REQUIRED)
find_program(WHET_GRPC_PLUGIN grpc_cpp_plugin REQUIRED)

set(out ${PROJECT_BINARY_DIR}/generated)
file(GLOB protos CONFIGURE_DEPENDS *.proto)
foreach(proto ${protos})
  cmake_path(GET proto STEM name)
  set(stem ${out}/proto/${name})
  add_custom_command(
    OUTPUT ${stem}.pb.cc ${stem}.grpc.pb.cc ${stem}.pb.h ${stem}.grpc.pb.h
    COMMAND ${WHET_PROTOC} -I ${PROJECT_SOURCE_DIR} --cpp_out=${out} --grpc_out=${out}
            --plugin=protoc-gen-grpc=${WHET_GRPC_PLUGIN} ${proto}
    DEPENDS ${proto})
  list(APPEND generated_sources ${stem}.pb.cc ${stem}.grpc.pb.cc)
endforeach()
add_custom_target(whet_proto_generated DEPENDS ${generated_sources})
# -O1 compiles faster, but Clang accepts the precompiled header only if that is optimised for speed too.
set(optimised $<OR:$<CONFIG:>,$<CONFIG:Release,RelWithDebInfo>>)
set_source_files_properties(${generated_sources} PROPERTIES COMPILE_OPTIONS "$<${optimised}:-O1>;-w")

whet_precompile(grpc <grpcpp/grpcpp.h> <proto/whet.grpc.pb.h> <nlohmann/json.hpp>)
add_dependencies(whet_pch_grpc whet_proto_generated)

whet_library(proto
  SOURCES credentials.cc rpc.cc ${generated_sources} USES whet_status ${rpc_libraries} PCH grpc)
add_dependencies(whet_proto whet_proto_generated)

# Apart from whet_proto, so that programs that only look records up need no spdlog.
pkg_check_modules(SPDLOG REQUIRED spdlog)
whet_library(log SOURCES log.cc USES whet_status PRIVATE ${SPDLOG_LIBRARIES})
target_compile_definitions(whet_log PRIVATE SPDLOG_COMPILED_LIB SPDLOG_FMT_EXTERNAL)
