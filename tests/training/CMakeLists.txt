file(GLOB sources CONFIGURE_DEPENDS *.cpp)
attile_add_test(training ${sources})
# One file, because each would compile the layers' backward passes and the JSON parser again.
set_target_properties(training_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
