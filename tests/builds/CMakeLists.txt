# The headers under flags that a user's build may have. Each file compiles the kernels anew, so all keep to float.

function(add_build_test name)
  add_executable(builds_${name} ${ARGN})
  target_include_directories(builds_${name} PRIVATE ..)
  target_compile_options(builds_${name} PRIVATE -O2)
  target_link_libraries(builds_${name} PRIVATE attile::attile GTest::gtest_main)
  add_test(NAME builds.${name} COMMAND builds_${name})
endfunction()

add_build_test(fast_math fast_math.cpp)
target_compile_options(builds_fast_math PRIVATE -ffast-math)
target_link_options(builds_fast_math PRIVATE -ffast-math)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # The linker keeps the first copy of an inline function, so the file with the wider instructions goes first.
  add_build_test(mixed_flags with_avx2.cpp mixed_flags.cpp)
  set_source_files_properties(with_avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-ffp-contract=fast")
  set_target_properties(builds_mixed_flags PROPERTIES UNITY_BUILD OFF)
endif()
