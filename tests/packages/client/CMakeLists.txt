cmake_minimum_required(VERSION 3.21)
project(Find LANGUAGES CXX)

find_package(Whet REQUIRED COMPONENTS client)
add_executable(find find.cc)
target_link_libraries(find PRIVATE Whet::client)

# As in a compiler's plugin or a Python extension.
add_library(plugin SHARED find.cc)
target_link_libraries(plugin PRIVATE Whet::client)
