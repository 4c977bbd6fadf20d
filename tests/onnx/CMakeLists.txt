# run_node computes one ONNX node with attile. The scripts feed it ONNX's own cases, and inputs shared with PyTorch.

if(ATTILE_PYTHON)
  add_executable(run_node run_node.cpp)
  target_compile_options(run_node PRIVATE ${ATTILE_TEST_OPTIMIZATION})
  target_link_libraries(run_node PRIVATE attile::compiled nlohmann_json::nlohmann_json)
  foreach(script conformance accuracy)
    add_test(NAME onnx.${script} COMMAND ${ATTILE_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/${script}_test.py
                                         $<TARGET_FILE:run_node>)
  endforeach()
endif()
