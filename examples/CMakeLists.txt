# Each .cpp file here is one program, example_<name>, which ctest runs. A folder brings its own CMakeLists.txt.

if(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O1)  # unoptimised, Eigen makes the plain formula take a hundred times as long
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(example_${name} ${source})
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(example_${name} PRIVATE attile::compiled)
  add_test(NAME examples.${name} COMMAND example_${name})
  if(name MATCHES "^01_")
    set(first_lesson example_${name})
    target_precompile_headers(${first_lesson} PRIVATE lesson.hpp)
  elseif(name MATCHES "^[0-9]")
    target_precompile_headers(example_${name} REUSE_FROM ${first_lesson})
  endif()
endforeach()

file(GLOB builds CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(build IN LISTS builds)
  cmake_path(GET build PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
