# One caller of attile::compiled, built twice. Each is a library that exports a single function, so that neither gets
# the other's copy of an inline function.

foreach(kind optimised debug)
  add_library(${kind}_caller SHARED caller.cpp)
  set_target_properties(${kind}_caller PROPERTIES CXX_VISIBILITY_PRESET hidden)
  target_include_directories(${kind}_caller PRIVATE ..)
  target_compile_definitions(${kind}_caller PRIVATE ATTILE_CALLER=${kind}_call)
  target_link_libraries(${kind}_caller PRIVATE attile::compiled)
  target_link_options(${kind}_caller PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic)
  target_link_libraries(attile_bench PRIVATE ${kind}_caller)
endforeach()
target_compile_options(debug_caller PRIVATE -O0 -UNDEBUG)
set_target_properties(debug_caller PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
