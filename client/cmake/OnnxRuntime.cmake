# Finds the headers of ONNX Runtime that the plug-in needs: in CMAKE_PREFIX_PATH, where ./dev puts
# them, or on the system. Sets WHET_ONNXRUNTIME_INCLUDE to the folder of onnxruntime_c_api.h, or to
# a false value.

function(whet_check_onnxruntime_version accepted folder)
  file(STRINGS ${folder}/onnxruntime_c_api.h line REGEX "^#define ORT_API_VERSION [0-9]+")
  string(REGEX MATCH "[0-9]+" version "${line}")
  if(NOT version GREATER_EQUAL 24)
    set(${accepted} FALSE PARENT_SCOPE)
  endif()
endfunction()

block()
  set(cache "$ENV{XDG_CACHE_HOME}")
  if(NOT cache)
    set(cache "$ENV{HOME}/.cache")
  endif()
  file(GLOB prefixes CONFIGURE_DEPENDS "${cache}/whet/onnxruntime-cpp-*")
  list(APPEND CMAKE_PREFIX_PATH ${prefixes})
  find_path(WHET_ONNXRUNTIME_INCLUDE onnxruntime_c_api.h
    PATH_SUFFIXES onnxruntime onnxruntime/core/session VALIDATOR whet_check_onnxruntime_version
    DOC "The folder of onnxruntime_c_api.h, of version 1.24 or later")
endblock()
