# Runs an ONNX model from C++, in stock ONNX Runtime with Whet's plug-in. Copy this folder, then:
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=/path/to/onnxruntime && cmake --build build
#   build/example /usr/lib/whet/libwhet_provider.so model.onnx
cmake_minimum_required(VERSION 3.21)
project(WhetProviderExample LANGUAGES CXX)

find_path(ONNXRUNTIME_INCLUDE onnxruntime_cxx_api.h
  PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)
find_library(ONNXRUNTIME_LIBRARY onnxruntime REQUIRED)

add_executable(example main.cc)
target_compile_features(example PRIVATE cxx_std_17)
target_include_directories(example SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE})
target_link_libraries(example PRIVATE ${ONNXRUNTIME_LIBRARY})
