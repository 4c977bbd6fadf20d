# <name>_fuzz.cpp is a libFuzzer target with its seeds in <name>/. ctest runs each briefly, from a fixed seed.

option(ATTILE_FUZZ "Build the fuzz targets (needs clang)" OFF)
if(NOT ATTILE_FUZZ)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *_fuzz.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM target)
  string(REPLACE _fuzz "" name ${target})
  add_executable(${target} ${source})
  target_include_directories(${target} PRIVATE ..)
  target_compile_options(${target} PRIVATE -fsanitize=fuzzer)
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  target_link_libraries(${target} PRIVATE attile::attile nlohmann_json::nlohmann_json)

  # New inputs go to the first folder, so that the seeds stay as they are.
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name})
  add_test(NAME fuzz.${name} COMMAND ${target} -seed=1 -max_total_time=10 -max_len=1024 -timeout=5 ${name}
                                     ${CMAKE_CURRENT_SOURCE_DIR}/${name})
endforeach()
