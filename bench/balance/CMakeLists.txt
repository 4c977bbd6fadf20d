# The model of the load balance. It plans calls, and runs no kernel.
add_executable(balance balance.cpp)
target_link_libraries(balance PRIVATE attile::attile)
