file(GLOB assets CONFIGURE_DEPENDS assets/*)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/assets.cc)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} "-DFILES=${assets}" -DOUTPUT=${embedded}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS embed.cmake ${assets}
  VERBATIM)
set_source_files_properties(${embedded} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

whet_library(dashboard
  SOURCES dashboard.cc loop_nest.cc ${embedded}
  USES whet_proto whet_schedule PRIVATE whet_database whet_stored PCH grpc)
