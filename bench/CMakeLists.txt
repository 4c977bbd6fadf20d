# Every .cpp file here goes into one program, attile_bench. To add benchmarks, add a <topic>_bench.cpp.

find_package(benchmark REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp support/*.cpp)
add_executable(attile_bench ${sources})
target_include_directories(attile_bench PRIVATE .)
target_compile_options(attile_bench PRIVATE -ffp-contract=fast)
target_link_libraries(attile_bench PRIVATE attile::compiled benchmark::benchmark)

get_target_property(eigen_folders Eigen3::Eigen INTERFACE_INCLUDE_DIRECTORIES)
list(GET eigen_folders 0 eigen_folder)
target_compile_definitions(
  attile_bench PRIVATE ATTILE_COMPILER="${CMAKE_CXX_COMPILER}" ATTILE_EIGEN_FOLDER="${eigen_folder}"
                       ATTILE_SOURCE_FOLDER="${PROJECT_SOURCE_DIR}" ATTILE_BUILD_FOLDER="${CMAKE_CURRENT_BINARY_DIR}")

add_subdirectory(distributed)
add_subdirectory(peers)
add_subdirectory(training)
add_subdirectory(variants)
add_subdirectory(debug_build)
add_subdirectory(operations)
add_subdirectory(balance)
