# The files that are not tests hold the templates that the tests share, so that those are compiled once.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
attile_add_test(attention ${sources})
