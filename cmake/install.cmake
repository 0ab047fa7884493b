# Installs the libraries, the headers and the package for find_package(tensorkiln). In a wheel, all of them go
# inside the Python package.
include(CMakePackageConfigHelpers)

if(SKBUILD)
  set(library_folder tensorkiln)
  set(include_folder tensorkiln/include)
  set(package_folder tensorkiln/cmake)
else()
  include(GNUInstallDirs)
  set(library_folder ${CMAKE_INSTALL_LIBDIR})
  set(include_folder ${CMAKE_INSTALL_INCLUDEDIR})
  set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tensorkiln)
endif()

set(libraries tensorkiln_runtime)
if(TENSORKILN_COMPILER)
  list(APPEND libraries tensorkiln)
endif()
install(TARGETS ${libraries} EXPORT tensorkiln
  LIBRARY DESTINATION ${library_folder} INCLUDES DESTINATION ${include_folder})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/tensorkiln DESTINATION ${include_folder})
# The libraries need no other package, so their targets are the whole configuration. The name has no hyphen,
# because the file includes every other that starts with its name and one, as the version file would.
install(EXPORT tensorkiln NAMESPACE tensorkiln:: FILE tensorkilnConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(tensorkilnConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/tensorkilnConfigVersion.cmake DESTINATION ${package_folder})
