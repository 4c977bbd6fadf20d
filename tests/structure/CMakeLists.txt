attile_add_test(structure layering_test.cpp)
set_source_files_properties(layering_test.cpp PROPERTIES COMPILE_DEFINITIONS
                            ATTILE_HEADER_FOLDER="${PROJECT_SOURCE_DIR}/include/attile")

# The target headers_alone compiles one file for each header, which includes nothing else. As one unity file, it is
# how clang-tidy sees every header.
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/include/*.hpp)
if(NOT ATTILE_MPI)
  list(FILTER headers EXCLUDE REGEX ^attile/distributed)
endif()
foreach(header IN LISTS headers)
  file(CONFIGURE OUTPUT ${header}.cpp CONTENT "#include <${header}>\n")
  list(APPEND includers ${CMAKE_CURRENT_BINARY_DIR}/${header}.cpp)
endforeach()
add_library(headers_alone OBJECT EXCLUDE_FROM_ALL ${includers})
target_link_libraries(headers_alone PRIVATE attile::attile nlohmann_json::nlohmann_json $<$<BOOL:${ATTILE_MPI}>:MPI::MPI_CXX>)

# Nearly every header includes Eigen/Core, so precompiling it hides little. Some in runtime/ do not. Nor does
# precompiling the intrinsics hide anything outside kernels/simd/, which alone may use them.
target_precompile_headers(headers_alone PRIVATE <Eigen/Core>)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_precompile_headers(headers_alone PRIVATE <immintrin.h>)
endif()
list(FILTER includers INCLUDE REGEX "/attile/(runtime|kernels/simd)/")
set_source_files_properties(${includers} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
