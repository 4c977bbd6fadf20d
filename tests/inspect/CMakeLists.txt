file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
attile_add_test(inspect ${sources})
# One file, because each would compile the layers again.
set_target_properties(inspect_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# For scripts/checks/viewer.sh.
add_executable(make_pages EXCLUDE_FROM_ALL make_pages.cpp)
target_compile_options(make_pages PRIVATE ${ATTILE_TEST_OPTIMIZATION})
target_link_libraries(make_pages PRIVATE attile::compiled)
