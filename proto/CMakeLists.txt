add_library(whet_status INTERFACE)
target_link_libraries(whet_status INTERFACE
  absl::status absl::statusor absl::strings absl::str_format absl::time absl::flat_hash_map
  absl::flat_hash_set absl::inlined_vector absl::cleanup absl::synchronization)

pkg_check_modules(GRPC REQUIRED grpc++ protobuf)
find_program(WHET_PROTOC protoc REQUIRED)
find_program(WHET_GRPC_PLUGIN grpc_cpp_plugin REQUIRED)

set(out ${PROJECT_BINARY_DIR}/generated)
set(generated_sources ${out}/proto/whet.pb.cc ${out}/proto/whet.grpc.pb.cc)
add_custom_command(
  OUTPUT ${generated_sources} ${out}/proto/whet.pb.h ${out}/proto/whet.grpc.pb.h
  COMMAND ${WHET_PROTOC} -I ${PROJECT_SOURCE_DIR} --cpp_out=${out} --grpc_out=${out}
          --plugin=protoc-gen-grpc=${WHET_GRPC_PLUGIN} ${CMAKE_CURRENT_SOURCE_DIR}/whet.proto
  DEPENDS whet.proto)
add_custom_target(whet_proto_generated DEPENDS ${generated_sources})
set_source_files_properties(${generated_sources} PROPERTIES COMPILE_OPTIONS "-O1;-w")

whet_precompile(grpc <grpcpp/grpcpp.h> <proto/whet.grpc.pb.h> <nlohmann/json.hpp>)
add_dependencies(whet_pch_grpc whet_proto_generated)

whet_library(proto SOURCES rpc.cc ${generated_sources} USES whet_status ${GRPC_LIBRARIES} PCH grpc)
add_dependencies(whet_proto whet_proto_generated)
