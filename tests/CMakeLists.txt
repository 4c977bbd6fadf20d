# Each folder's .cpp files make one program, <folder>_test, whose cases ctest names <folder>.<Suite>.<Case>.
# A folder with a CMakeLists.txt of its own is left to it, and may call attile_add_test itself.

if(CMAKE_CROSSCOMPILING)  # the system's GoogleTest libraries are for the host
  find_path(ATTILE_GTEST_SOURCE googlemock/CMakeLists.txt PATHS /usr/src/googletest NO_DEFAULT_PATH REQUIRED)
  add_subdirectory(${ATTILE_GTEST_SOURCE} googletest EXCLUDE_FROM_ALL)
  target_compile_options(gtest PRIVATE -w)
  target_compile_options(gmock PRIVATE -w)
  add_compile_definitions(ATTILE_TEST_EMULATED)
else()
  find_package(GTest REQUIRED NO_MODULE)
endif()
find_package(nlohmann_json REQUIRED)
include(GoogleTest)

set(ATTILE_TEST_OPTIMIZATION -O1 CACHE STRING "How the tests' own code is optimised; the kernels are always -O2")

# What every test shares: its flags, its libraries, the precompiled header and any sources in support/.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
list(FILTER support_sources EXCLUDE REGEX "_test\\.cpp$")
add_library(attile_test_support STATIC ${support_sources})
target_include_directories(attile_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(attile_test_support PUBLIC ${ATTILE_TEST_OPTIMIZATION})
target_link_libraries(attile_test_support PUBLIC attile::compiled GTest::gmock nlohmann_json::nlohmann_json)
target_precompile_headers(attile_test_support PRIVATE <gmock/gmock.h> <gtest/gtest.h> <Eigen/Core> <random> <thread>)

# attile_add_test(<name> <source>...)
function(attile_add_test name)
  add_executable(${name}_test ${ARGN})
  target_link_libraries(${name}_test PRIVATE attile_test_support)
  target_precompile_headers(${name}_test REUSE_FROM attile_test_support)
  gtest_discover_tests(${name}_test TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       NO_PRETTY_VALUES PROPERTIES TIMEOUT 600)
endfunction()

file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
foreach(folder IN LISTS folders)
  file(GLOB own_build CONFIGURE_DEPENDS ${folder}/CMakeLists.txt)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(REMOVE_ITEM sources ${support_sources})
  if(own_build)
    add_subdirectory(${folder})
  elseif(sources)
    attile_add_test(${folder} ${sources})
  endif()
endforeach()
