find_package(OpenSSL REQUIRED COMPONENTS Crypto)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
whet_library(artifact
  SOURCES ${sources}
  USES whet_backends whet_codegen whet_graph whet_ir whet_schedule
  PRIVATE whet_runtime_cuda whet_runtime_libraries whet_runtime_opaque OpenSSL::Crypto ${CMAKE_DL_LIBS})

set(generated ${PROJECT_BINARY_DIR}/generated)
set(interface ${PROJECT_SOURCE_DIR}/compiler/runtime/interface.h)
add_dependencies(whet_artifact whet_model_runtime)
set(embedded ${generated}/model_runtime_x86_64.o ${generated}/model_runtime_aarch64.o
  ${generated}/model_libraries_x86_64.o ${generated}/model_libraries_aarch64.o
  ${generated}/model_cuda_x86_64.o ${generated}/model_cuda_aarch64.o
  ${generated}/model_opaque_x86_64.o ${generated}/model_opaque_aarch64.o ${interface})
set(digests ${generated}/embedded_digests.inc)
add_custom_command(OUTPUT ${digests} DEPENDS ${embedded} VERBATIM
  COMMAND ${CMAKE_COMMAND} -E sha256sum ${embedded} | sed -E "s/([0-9a-f]+).*/\"\\1\"/" > ${digests})
set_property(SOURCE embedded.cc PROPERTY OBJECT_DEPENDS ${digests})
set_property(SOURCE embedded.cc PROPERTY COMPILE_DEFINITIONS
  WHET_GENERATED="${generated}" WHET_INTERFACE="${interface}" WHET_VERSION="${PROJECT_VERSION}")
