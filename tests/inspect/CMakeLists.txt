file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
attile_add_test(inspect ${sources})
# One file, because each would compile the layers again.
set_target_properties(inspect_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
