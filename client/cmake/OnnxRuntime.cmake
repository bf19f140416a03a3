# Finds the headers of ONNX Runtime that the plug-in needs: in CMAKE_PREFIX_PATH, where ./dev puts
# them, or on the system. Sets WHET_ONNXRUNTIME_INCLUDE to the folder of onnxruntime_c_api.h, and
# WHET_ONNXRUNTIME_LIBRARY, which only tests link. Each is false if it was not found.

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
  file(GLOB prefixes "${cache}/whet/onnxruntime-cpp-*")
  list(APPEND CMAKE_PREFIX_PATH ${prefixes})
  find_path(WHET_ONNXRUNTIME_INCLUDE onnxruntime_c_api.h
    PATH_SUFFIXES onnxruntime onnxruntime/core/session VALIDATOR whet_check_onnxruntime_version
    DOC "The folder of onnxruntime_c_api.h, of version 1.24 or later")
  string(REGEX REPLACE "/include(/onnxruntime(/core/session)?)?$" "" prefix "${WHET_ONNXRUNTIME_INCLUDE}")
  find_library(WHET_ONNXRUNTIME_LIBRARY onnxruntime PATHS ${prefix} PATH_SUFFIXES lib NO_DEFAULT_PATH)
endblock()
