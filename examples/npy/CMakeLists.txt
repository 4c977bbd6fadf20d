# Each .cpp file here is one program. They take files as arguments, so the scripts beside them run them, not ctest.

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE attile::compiled)
endforeach()
