find_package(nlohmann_json QUIET)
if(NOT nlohmann_json_FOUND)  # the other examples need Eigen alone
  return()
endif()

# dates.py runs it, not ctest.
add_executable(train_dates train_dates.cpp)
target_link_libraries(train_dates PRIVATE attile::compiled nlohmann_json::nlohmann_json)
