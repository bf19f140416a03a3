# The plug-in for ONNX Runtime. It needs the runtime's headers, but does not link it.
find_path(WHET_PROTOZERO_INCLUDE protozero/pbf_writer.hpp)
if(NOT WHET_ONNXRUNTIME_INCLUDE OR NOT WHET_PROTOZERO_INCLUDE)
  message(STATUS "Leaving out the plug-in for ONNX Runtime. It needs libprotozero-dev, and the "
    "runtime's headers, of 1.24 or later, in CMAKE_PREFIX_PATH")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(whet_provider MODULE ${sources})
whet_host_library(whet_provider EXPORTS
  CreateEpFactories ReleaseEpFactory WhetProviderDescribe WhetProviderListen WhetProviderTune)
target_include_directories(whet_provider SYSTEM PRIVATE
  ${WHET_ONNXRUNTIME_INCLUDE} ${WHET_PROTOZERO_INCLUDE})
target_link_libraries(whet_provider PRIVATE whet_session)
# The runtime unloads a plug-in when it is unregistered, which its threads may outlast.
target_link_options(whet_provider PRIVATE LINKER:-z,nodelete)
set_source_files_properties(factory.cc PROPERTIES
  COMPILE_DEFINITIONS WHET_VERSION="${PROJECT_VERSION}")
