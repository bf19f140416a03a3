# The target `packages`: a .deb and a tarball of what Install.cmake installs, in the build folder.
set(WHET_PACKAGE_MAINTAINER "Whet maintainers <whet@example.invalid>" CACHE STRING
  "The Maintainer field of the .deb")

set(CPACK_PACKAGE_NAME whet)
set(CPACK_PACKAGE_CONTACT "${WHET_PACKAGE_MAINTAINER}")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "auto-tuner and compiler for ONNX models on CPUs")
set(CPACK_PACKAGE_FILE_NAME whet-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_GENERATOR DEB TGZ)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_SOURCE_GENERATOR "")
# Whatever the umask is.
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "\
Whet searches schedules for each layer of a model, checks and times them on
real hardware, keeps the best in SQLite, and compiles the model into a library
with a C interface.

This package has the whet program, the plug-in for ONNX Runtime, the CMake
package, the lookup library, and systemd units for a daemon and workers, which
are not enabled.")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
list(JOIN client_packages ", " suggested)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libdnnl2 | libdnnl3, libopenblas0, cmake, ${suggested}")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA postinst prerm postrm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${CMAKE_CURRENT_LIST_DIR}/debian/)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)

# The target `package` would build the tests first.
add_custom_target(packages
  COMMAND ${CMAKE_CPACK_COMMAND} -C $<CONFIG>
  COMMAND ${CMAKE_COMMAND} -E rm -rf _CPack_Packages
  WORKING_DIRECTORY ${PROJECT_BINARY_DIR} USES_TERMINAL VERBATIM)
add_dependencies(packages python_package)
