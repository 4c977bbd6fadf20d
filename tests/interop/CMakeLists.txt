# Files go from NumPy and the safetensors package through attile and back.

if(ATTILE_PYTHON)
  add_executable(interop_copy interop_copy.cpp)
  target_link_libraries(interop_copy PRIVATE attile::attile nlohmann_json::nlohmann_json)
  add_test(NAME interop.files COMMAND ${ATTILE_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/files_test.py
                                      $<TARGET_FILE:interop_copy>)
endif()
