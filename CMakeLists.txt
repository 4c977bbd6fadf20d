cmake_minimum_required(VERSION 3.22)
project(attile VERSION 0.1.0 DESCRIPTION "Attention, in tiles" LANGUAGES CXX)

include(cmake/dependencies.cmake)
if(attile_NOT_FOUND_MESSAGE)
  message(FATAL_ERROR "${attile_NOT_FOUND_MESSAGE}")
endif()

# attile::attile is the library: headers alone.
add_library(attile INTERFACE)
add_library(attile::attile ALIAS attile)
target_include_directories(attile INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(attile INTERFACE cxx_std_20)
target_link_libraries(attile INTERFACE Eigen3::Eigen Threads::Threads)

# attile::compiled is the same library with its kernels built once, optimised whatever the build type.
file(GLOB compiled_sources CONFIGURE_DEPENDS cmake/compiled/*.cpp)
add_library(attile_compiled STATIC ${compiled_sources})
add_library(attile::compiled ALIAS attile_compiled)
set_target_properties(attile_compiled PROPERTIES EXPORT_NAME compiled POSITION_INDEPENDENT_CODE ON)
target_compile_definitions(attile_compiled PUBLIC ATTILE_COMPILED)
if(MSVC)  # cl refuses to optimise beside a debug build's run-time checks; the change stays within this folder
  string(REPLACE /RTC1 "" CMAKE_CXX_FLAGS_DEBUG "${CMAKE_CXX_FLAGS_DEBUG}")
  target_compile_options(attile_compiled PRIVATE /O2 /Ob2 /bigobj)
else()
  target_compile_options(attile_compiled PRIVATE -O2)
endif()
target_link_libraries(attile_compiled PUBLIC attile)

# A parent project gets those two targets and nothing else, unless it sets ATTILE_INSTALL.
if(PROJECT_IS_TOP_LEVEL OR ATTILE_INSTALL)
  include(cmake/install.cmake)
else()
  set_target_properties(attile_compiled PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/development.cmake)
endif()
