# The headers under flags that a user's build may have. Each file compiles the kernels anew, so all keep to float.

add_library(user_build INTERFACE)
target_include_directories(user_build INTERFACE ..)
target_compile_options(user_build INTERFACE -O2)
target_link_libraries(user_build INTERFACE attile::attile GTest::gtest_main)

function(add_build_test name)
  add_executable(builds_${name} ${ARGN})
  target_link_libraries(builds_${name} PRIVATE user_build)
  add_test(NAME builds.${name} COMMAND builds_${name})
endfunction()

add_build_test(fast_math fast_math.cpp)
target_compile_options(builds_fast_math PRIVATE -ffast-math)
target_link_options(builds_fast_math PRIVATE -ffast-math)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  foreach(half with_avx2 mixed_flags)
    add_library(half_${half} OBJECT ${half}.cpp)
    target_link_libraries(half_${half} PRIVATE user_build)
  endforeach()
  target_compile_options(half_with_avx2 PRIVATE -mavx2 -mfma -ffp-contract=fast)
  # The linker keeps the first copy of an inline function. The first order is the harder one for attile's kernels; the
  # second is the one that a program needs in order to run on a CPU without AVX.
  add_build_test(mixed_flags $<TARGET_OBJECTS:half_with_avx2> $<TARGET_OBJECTS:half_mixed_flags>)
  add_build_test(plain_file_first $<TARGET_OBJECTS:half_mixed_flags> $<TARGET_OBJECTS:half_with_avx2>)
endif()

# An unloaded library leaves its workers' records behind, which a leak checker would report.
if(CMAKE_SYSTEM_NAME STREQUAL Linux AND NOT CMAKE_CROSSCOMPILING AND NOT CMAKE_CXX_FLAGS MATCHES sanitize)
  add_executable(builds_shared_libraries shared_libraries.cpp)
  target_compile_definitions(builds_shared_libraries PRIVATE ATTILE_PLUGIN_FOLDER="${CMAKE_CURRENT_BINARY_DIR}")
  target_link_libraries(builds_shared_libraries PRIVATE GTest::gtest_main Threads::Threads ${CMAKE_DL_LIBS})
  gtest_discover_tests(builds_shared_libraries TEST_PREFIX builds. DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)

  # add_plugins(<kind> <attile's target>) compiles plugin.cpp once, and links it as two libraries.
  function(add_plugins kind library)
    add_library(plugin_${kind} OBJECT plugin.cpp)
    set_target_properties(plugin_${kind} PROPERTIES POSITION_INDEPENDENT_CODE ON)
    target_include_directories(plugin_${kind} PRIVATE ..)
    target_link_libraries(plugin_${kind} PUBLIC ${library})
    foreach(plugin plugin_${kind}_1 plugin_${kind}_2)
      add_library(${plugin} MODULE)
      target_link_libraries(${plugin} PRIVATE plugin_${kind})
      add_dependencies(builds_shared_libraries ${plugin})
    endforeach()
  endfunction()

  add_plugins(visible attile::attile)
  add_plugins(hidden attile::compiled)
  set_target_properties(plugin_hidden PROPERTIES CXX_VISIBILITY_PRESET hidden EXPORT_COMPILE_COMMANDS OFF)
  target_link_options(plugin_hidden INTERFACE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/plugin.map)
endif()
