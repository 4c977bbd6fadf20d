file(GLOB sources CONFIGURE_DEPENDS *.cpp)
attile_add_test(cache ${sources})
set_source_files_properties(saved_test.cpp PROPERTIES COMPILE_DEFINITIONS
                            ATTILE_VERSION_1_CACHE="${CMAKE_CURRENT_SOURCE_DIR}/version_1.safetensors")
