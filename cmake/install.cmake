# Installs the headers, the compiled kernels and the files that find_package(attile) and pkg-config read.
# No file names the prefix, so it can be moved.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/attile)
write_basic_package_version_file(attileConfigVersion.cmake COMPATIBILITY SameMinorVersion)

install(DIRECTORY include/attile TYPE INCLUDE)
install(TARGETS attile attile_compiled EXPORT attileTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT attileTargets NAMESPACE attile:: DESTINATION ${package_folder})
install(FILES cmake/attileConfig.cmake cmake/dependencies.cmake ${PROJECT_BINARY_DIR}/attileConfigVersion.cmake
        DESTINATION ${package_folder})
install(FILES LICENSE TYPE DOC)

file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(file attile.pc attile-compiled.pc)
  configure_file(cmake/${file}.in ${file} @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${file} DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()
