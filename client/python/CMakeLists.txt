# The whole package, as the wheel has it, is laid out in python/whet under the build folder.
set(package ${WHET_PACKAGE_FOLDER})
file(MAKE_DIRECTORY ${package}/bin)
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/whet ${package}/bin/whet SYMBOLIC)
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/whet whet/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/whet/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
