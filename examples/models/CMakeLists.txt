find_package(nlohmann_json QUIET)
if(NOT nlohmann_json_FOUND)  # the other examples need Eigen alone
  return()
endif()

foreach(program run_model own_block)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE attile::compiled nlohmann_json::nlohmann_json)
endforeach()
add_test(NAME examples.own_block COMMAND own_block ${CMAKE_CURRENT_SOURCE_DIR}/own_block.safetensors)
