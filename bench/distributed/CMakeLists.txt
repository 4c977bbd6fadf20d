if(NOT ATTILE_MPI)
  return()
endif()

add_executable(distributed_bench two_ranks.cpp ../support/heap.cpp)
target_include_directories(distributed_bench PRIVATE ..)
target_link_libraries(distributed_bench PRIVATE attile::compiled benchmark::benchmark MPI::MPI_CXX)
