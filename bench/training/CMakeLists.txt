find_package(nlohmann_json QUIET)
if(NOT nlohmann_json_FOUND)  # the other benchmarks do without it
  return()
endif()

# attile's side of compare_steps.py.
add_executable(training_step training_step.cpp)
target_include_directories(training_step PRIVATE ..)
target_link_libraries(training_step PRIVATE attile::compiled benchmark::benchmark nlohmann_json::nlohmann_json)
