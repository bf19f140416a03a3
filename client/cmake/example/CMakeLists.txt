# A C program with two compiled models. Copy this folder, then:
#   cmake -S . -B build && cmake --build build && build/example
cmake_minimum_required(VERSION 3.21)
project(WhetExample LANGUAGES C)

set(WHET_URL "" CACHE STRING "A git URL to build Whet from, in place of an installed one")
if(WHET_URL)
  include(FetchContent)
  FetchContent_Declare(Whet GIT_REPOSITORY "${WHET_URL}" GIT_TAG origin/HEAD) # Pin a commit.
  FetchContent_MakeAvailable(Whet)
else()
  find_package(Whet REQUIRED)
endif()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  set(cpu aarch64)
else()
  set(cpu x86-64-v3)
endif()

# MODEL may also be an .onnx file. Once it is tuned, add: DB records.db REQUIRE_TUNED
whet_add_model(dense MODEL dense.whet TARGET ${cpu} DIMS rows=1..64 STATIC)
whet_add_model(softmax MODEL softmax.whet TARGET ${cpu} DIMS rows=1..64)

add_executable(example main.c)
target_link_libraries(example PRIVATE dense softmax)
