# Stops with one message that names all that a build lacks. Otherwise sets WHET_CLANG, WHET_CLANGXX
# and WHET_ONNXRUNTIME_INCLUDE, having fetched ONNX Runtime's headers if need be.

# Clang compiles the runtime that goes into models, so it is needed whatever CC and CXX say.
find_program(WHET_CLANG NAMES clang-19 clang)
find_program(WHET_CLANGXX NAMES clang++-19 clang++)
find_program(WHET_DPKG_QUERY dpkg-query)
find_program(WHET_CONDA NAMES micromamba mamba conda)
include(${root}/client/cmake/OnnxRuntime.cmake)
set(onnxruntime "onnxruntime-cpp=1.24.2=*cpu")

file(STRINGS ${root}/client/cmake/debian/build-packages.txt missing)
if(WHET_DPKG_QUERY)
  execute_process(COMMAND ${WHET_DPKG_QUERY} -Wf [[${Package} ${db:Status-Status};]] ${missing}
    OUTPUT_VARIABLE installed ERROR_QUIET)
  list(FILTER installed INCLUDE REGEX " installed$")
  list(TRANSFORM installed REPLACE " .*" "")
  list(REMOVE_ITEM missing "" ${installed})
  set(advice "System packages are missing. Install them with:\n   sudo apt-get install")
else()
  set(advice "This is not Debian, so install the equivalents of its packages:\n  ")
  if(WHET_CLANGXX)
    list(JOIN missing " " names)
    message(STATUS "${advice} ${names}")
    set(missing "")
  endif()
endif()
if(NOT EXISTS ${Python3_INCLUDE_DIR}/Python.h)
  list(APPEND missing python3-dev)
endif()

set(problems "")
if(missing)
  list(JOIN missing " " names)
  string(APPEND problems "\n ${advice} ${names}")
endif()
if(NOT WHET_ONNXRUNTIME_INCLUDE AND NOT WHET_CONDA)
  string(APPEND problems
    "\n The headers of ONNX Runtime 1.24 or later are missing. Either put micromamba, mamba or"
    "\n conda in PATH, to fetch ${onnxruntime} from conda-forge, or unpack a release"
    "\n of ONNX Runtime and set CMAKE_PREFIX_PATH to its folder.")
endif()
if(problems)
  message(FATAL_ERROR "Whet cannot be built here yet.${problems}")
endif()

if(NOT WHET_ONNXRUNTIME_INCLUDE)
  set(prefix ${PROJECT_BINARY_DIR}/onnxruntime)
  message(STATUS "Fetching ${onnxruntime} with ${WHET_CONDA}")
  execute_process(COMMAND ${WHET_CONDA} create --yes --quiet --no-deps --prefix ${prefix}
    --override-channels --channel conda-forge ${onnxruntime})
  list(APPEND CMAKE_PREFIX_PATH ${prefix})
  include(${root}/client/cmake/OnnxRuntime.cmake)
  if(NOT WHET_ONNXRUNTIME_INCLUDE)
    message(FATAL_ERROR "${WHET_CONDA} could not fetch ${onnxruntime} from conda-forge. Unpack a "
      "release of ONNX Runtime 1.24 or later, and set CMAKE_PREFIX_PATH to its folder.")
  endif()
endif()
