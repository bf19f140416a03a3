# The whole package, as the wheel has it, is laid out in python/whet under the build folder.
set(package ${WHET_PACKAGE_FOLDER})
file(MAKE_DIRECTORY ${package}/bin)
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/whet ${package}/bin/whet SYMBOLIC)
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/whet whet/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/whet/${entry} ${package}/${entry} SYMBOLIC)
endforeach()

# The extension keeps to the limited API, so the headers of any Python from 3.10 on will do.
find_package(Python3 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python3_Development.Module_FOUND)
  message(STATUS "No headers for Python 3.10 or later (python3-dev): building without "
    "whet.InferenceSession")
  return()
endif()
file(GLOB sources CONFIGURE_DEPENDS native/*.cc)
add_library(whet_python MODULE ${sources})
set_target_properties(whet_python PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so)
target_compile_definitions(whet_python PRIVATE Py_LIMITED_API=0x030A0000)
target_link_libraries(whet_python PRIVATE Python3::Module $<TARGET_NAME_IF_EXISTS:whet_session>)
whet_host_library(whet_python EXPORTS PyInit__native)
