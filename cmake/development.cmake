# attile's own tests, examples, benchmarks and archives. A project that includes attile never reads this file.

option(ATTILE_BUILD_TESTS "Build the tests (needs GoogleTest and nlohmann/json)" ON)
option(ATTILE_BUILD_EXAMPLES "Build the examples" ON)
option(ATTILE_BUILD_BENCHMARKS "Build the benchmarks (needs Google Benchmark)" OFF)
option(ATTILE_WERROR "Treat warnings as errors" ON)
option(ATTILE_EMULATE_AVX512 "Run the AVX-512 back end over AVX2 (needs SIMDe)" OFF)
option(ATTILE_MPI "Cover distributed/: its headers, tests and benchmark (needs MPI)" OFF)
set(ATTILE_PYTHON "" CACHE FILEPATH "A Python with onnx, torch and safetensors; turns on the tests that need it")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
# Every test waits for the kernels, so a unity build cuts them into several files, for several cores.
set_target_properties(attile_compiled PROPERTIES CXX_EXTENSIONS OFF UNITY_BUILD_BATCH_SIZE 4)

set(warnings -Wall -Wextra -Wpedantic -Wconversion -Wshadow $<$<BOOL:${ATTILE_WERROR}>:-Werror>)
target_compile_options(attile_compiled PRIVATE ${warnings})
add_compile_options(${warnings})

if(ATTILE_EMULATE_AVX512)
  target_compile_definitions(attile INTERFACE ATTILE_EMULATE_AVX512)
  target_compile_options(attile INTERFACE -mavx2 -mfma -Wno-psabi
                                          "SHELL:-include ${PROJECT_SOURCE_DIR}/tests/support/emulate_avx512.hpp")
endif()

if(ATTILE_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI REQUIRED COMPONENTS CXX)
endif()

# `cpack` makes an archive of what `cmake --install` would write.
set(CPACK_GENERATOR TGZ)
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES "^${PROJECT_SOURCE_DIR}/build/" "/\\.git/" "/\\.[a-z]+_cache/" /__pycache__/)
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)

enable_testing()
if(ATTILE_BUILD_TESTS)
  add_subdirectory(tests)
endif()
if(ATTILE_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(ATTILE_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
