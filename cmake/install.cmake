# Installs the headers, the compiled kernels and the files that find_package(attile) reads.

include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/attile)
write_basic_package_version_file(attileConfigVersion.cmake COMPATIBILITY SameMinorVersion)

install(DIRECTORY include/attile TYPE INCLUDE)
install(TARGETS attile attile_compiled EXPORT attileTargets)
install(EXPORT attileTargets NAMESPACE attile:: DESTINATION ${package_folder})
install(FILES cmake/attileConfig.cmake cmake/dependencies.cmake ${PROJECT_BINARY_DIR}/attileConfigVersion.cmake
        DESTINATION ${package_folder})
install(FILES LICENSE TYPE DOC)
