# What scikit-build-core runs. The wheel's binaries always come from an ordinary build of Whet: the
# one in WHET_BUILD, as for ./dev package, or else one that this makes, as for pip install.
cmake_minimum_required(VERSION 3.25...4.5)
project(WhetWheel NONE)

set(WHET_BUILD "" CACHE PATH "A build folder in which the target python_package is built")
get_filename_component(root ../.. ABSOLUTE)

if(NOT WHET_BUILD)
  include(Prerequisites.cmake)
  include(ExternalProject)
  set(WHET_BUILD ${PROJECT_BINARY_DIR}/whet)
  ExternalProject_Add(whet SOURCE_DIR ${root} BINARY_DIR ${WHET_BUILD}
    CMAKE_ARGS
      -Wno-dev -DWHET_TESTS=OFF -DCMAKE_BUILD_TYPE=Release
      -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM}
      -DCMAKE_C_COMPILER=${WHET_CLANG} -DCMAKE_CXX_COMPILER=${WHET_CLANGXX}
      -DWHET_ONNXRUNTIME_INCLUDE=${WHET_ONNXRUNTIME_INCLUDE}
      -DPython3_EXECUTABLE=${Python3_EXECUTABLE}
      # An active conda environment would mix its flags, protoc and libraries with the system's.
      -DCMAKE_C_FLAGS= -DCMAKE_CXX_FLAGS= -DCMAKE_MODULE_LINKER_FLAGS=
      -DCMAKE_EXE_LINKER_FLAGS=-fuse-ld=lld -DCMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH=OFF
    BUILD_COMMAND ${CMAKE_COMMAND} --build . --target python_package
    BUILD_ALWAYS ON INSTALL_COMMAND "" USES_TERMINAL_CONFIGURE ON USES_TERMINAL_BUILD ON)
endif()

install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY WORKING_DIRECTORY [[${root}]]
  COMMAND [[${Python3_EXECUTABLE}]] -B -m client.wheel.bundle [[${WHET_BUILD}]]
          \"\${CMAKE_INSTALL_PREFIX}/whet\" [[${SKBUILD_METADATA_DIR}/licenses]])")
