# What `cmake --install` puts in place.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
# The client's imported targets must be visible here.
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(SQLite3 REQUIRED)

# Appends to `archives` and `system_libraries` all that linking `library` takes. Ours come out with
# each before those that it uses; the others as plain names, which need no find_package.
function(whet_collect_libraries library)
  string(REGEX REPLACE "^\\$<LINK_ONLY:(.*)>$" "\\1" library "${library}")
  if(library IN_LIST visited OR library MATCHES "^\\$<|>$|^::@|^-Wl,")
    return()
  endif()
  list(APPEND visited ${library})
  set(location ${library})
  if(TARGET ${library})
    get_property(uses TARGET ${library} PROPERTY INTERFACE_LINK_LIBRARIES)
    foreach(used IN LISTS uses)
      whet_collect_libraries("${used}")
    endforeach()
    get_property(imported TARGET ${library} PROPERTY IMPORTED)
    get_property(type TARGET ${library} PROPERTY TYPE)
    set(location "")
    if(imported AND NOT type STREQUAL "INTERFACE_LIBRARY")
      get_property(location TARGET ${library} PROPERTY LOCATION)
    elseif(type STREQUAL "STATIC_LIBRARY")
      list(PREPEND archives ${library})
    endif()
  elseif(library MATCHES "::")
    message(WARNING "The installed Whet::client will not link: find ${library} in Install.cmake")
  endif()
  string(REGEX REPLACE "^.*/lib([^/]+)\\.(so[.0-9]*|a)$" "\\1" name "${location}")
  list(PREPEND system_libraries ${name})
  return(PROPAGATE visited archives system_libraries)
endfunction()

# The program is linked once, with a search path that names only its libraries' folders.
set_target_properties(whet PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS whet)
# So that building the program is enough to install.
add_dependencies(whet whet_client)

# The plug-in starts the bin/whet that is beside it.
set(provider_folder lib/whet)
set(doc_folder ${CMAKE_INSTALL_DATAROOTDIR}/doc/whet)
if(TARGET whet_provider)
  install(TARGETS whet_provider DESTINATION ${provider_folder} OPTIONAL)
  file(RELATIVE_PATH program ${CMAKE_INSTALL_PREFIX}/${provider_folder}/bin
    ${CMAKE_INSTALL_FULL_BINDIR}/whet)
  set(link ${PROJECT_BINARY_DIR}/generated/whet)
  file(CREATE_LINK ${program} ${link} SYMBOLIC)
  install(FILES ${link} DESTINATION ${provider_folder}/bin)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/client/provider/example/
    DESTINATION ${doc_folder}/provider-example PATTERN build EXCLUDE)
endif()

set(archive_folder ${CMAKE_INSTALL_LIBDIR}/whet)
set(client_packages libgrpc++-dev libprotobuf-dev libabsl-dev libsqlite3-dev libssl-dev)
block(PROPAGATE client_archives client_system_libraries)
  whet_collect_libraries(whet_client)
  install(TARGETS ${archives} DESTINATION ${archive_folder})
  list(TRANSFORM archives REPLACE ".+" "lib\\0.a" OUTPUT_VARIABLE client_archives)
  list(REMOVE_DUPLICATES system_libraries)
  set(client_system_libraries ${system_libraries})
endblock()
install(DIRECTORY ${PROJECT_SOURCE_DIR}/client/include/whet TYPE INCLUDE)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/proto DESTINATION ${CMAKE_INSTALL_DATADIR}/whet
  FILES_MATCHING PATTERN *.proto)

# Not under an architecture's folder, so that a build for another one finds it too.
set(config_folder lib/cmake/Whet)
set(config ${PROJECT_BINARY_DIR}/generated/WhetConfig)
list(JOIN client_packages " " client_packages_text)
configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/WhetConfig.cmake.in ${config}.cmake
  INSTALL_DESTINATION ${config_folder} NO_SET_AND_CHECK_MACRO
  PATH_VARS CMAKE_INSTALL_BINDIR CMAKE_INSTALL_INCLUDEDIR archive_folder provider_folder)
write_basic_package_version_file(${config}Version.cmake
  COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)
install(FILES ${config}.cmake ${config}Version.cmake ${CMAKE_CURRENT_LIST_DIR}/WhetAddModel.cmake
  DESTINATION ${config_folder})

install(FILES ${PROJECT_SOURCE_DIR}/README.md ${CMAKE_CURRENT_LIST_DIR}/debian/copyright
  DESTINATION ${doc_folder})
# The notices of all that Whet is compiled against, as the packages that it came from have them.
set(package_list ${CMAKE_CURRENT_LIST_DIR}/debian/build-packages.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${package_list})
file(STRINGS ${package_list} built_with REGEX -dev)
foreach(package IN LISTS built_with)
  file(REAL_PATH /usr/share/doc/${package}/copyright notice)
  install(FILES ${notice} DESTINATION ${doc_folder}/notices RENAME ${package} OPTIONAL)
endforeach()
install(FILES ${CMAKE_CURRENT_LIST_DIR}/debian/onnxruntime-licence.txt
  DESTINATION ${doc_folder}/notices RENAME onnxruntime)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${CMAKE_CURRENT_LIST_DIR}/example
  DESTINATION ${doc_folder} PATTERN build EXCLUDE)
file(GLOB units CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/deploy/systemd/*.service)
install(FILES ${units} DESTINATION lib/systemd/system)
