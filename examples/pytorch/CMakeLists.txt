# The extension of the Python package. pip builds it, through pyproject.toml.

# Within attile's own build it is only linted, and only when given the folder of nanobind's headers.
if(NOT CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  if(ATTILE_NANOBIND_HEADERS)
    find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
    add_library(python_extension OBJECT EXCLUDE_FROM_ALL extension/module.cpp)
    target_include_directories(python_extension SYSTEM PRIVATE ${ATTILE_NANOBIND_HEADERS})
    target_link_libraries(python_extension PRIVATE attile::compiled Python::Module)
  endif()
  return()
endif()

cmake_minimum_required(VERSION 3.22)
project(attile_python LANGUAGES CXX)

set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")  # what the kernels are tuned at
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
add_subdirectory(../.. attile)

# Attention's share of attile::compiled: the rest would only lengthen the build.
file(GLOB kernels ../../cmake/compiled/attention_*.cpp)
nanobind_add_module(_core NOMINSIZE NB_DOMAIN attile ${kernels} extension/module.cpp)
target_compile_definitions(_core PRIVATE ATTILE_COMPILED)
target_link_libraries(_core PRIVATE attile::attile ${CMAKE_DL_LIBS})

install(TARGETS _core LIBRARY DESTINATION attile)
install(FILES ../../LICENSE DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
