# Every rank runs every case, so scripts/checks/distributed.sh starts this program, and ctest does not.
if(NOT ATTILE_MPI)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(distributed_test EXCLUDE_FROM_ALL ${sources})
set_target_properties(distributed_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(distributed_test PRIVATE attile_test_support MPI::MPI_CXX)
