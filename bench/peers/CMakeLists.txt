# The native contenders: shared libraries that compare.py loads.

# Built as a user would build it: from the headers, at -O2, with no -m flag.
add_library(attile_adapter MODULE attile_adapter.cpp)
set_target_properties(attile_adapter PROPERTIES PREFIX "" OUTPUT_NAME attile)
target_compile_options(attile_adapter PRIVATE -O2)
target_link_libraries(attile_adapter PRIVATE attile::attile)

# The machine's limits, which the shares are of.
add_executable(print_limits print_limits.cpp ../support/machine.cpp)
target_include_directories(print_limits PRIVATE ..)
target_compile_options(print_limits PRIVATE -ffp-contract=fast)
target_link_libraries(print_limits PRIVATE attile::attile benchmark::benchmark)

set(ATTILE_ONEDNN_PREFIX "" CACHE PATH "Where oneDNN is installed; turns on its adapter")
if(ATTILE_ONEDNN_PREFIX)
  find_library(ATTILE_ONEDNN_LIBRARY dnnl PATHS ${ATTILE_ONEDNN_PREFIX}/lib NO_DEFAULT_PATH REQUIRED)
  add_library(onednn_adapter MODULE onednn_adapter.cpp)
  set_target_properties(onednn_adapter PROPERTIES PREFIX "" OUTPUT_NAME onednn)
  target_include_directories(onednn_adapter SYSTEM PRIVATE ${ATTILE_ONEDNN_PREFIX}/include)
  target_compile_options(onednn_adapter PRIVATE -fopenmp)
  target_link_libraries(onednn_adapter PRIVATE ${ATTILE_ONEDNN_LIBRARY} -fopenmp)
endif()
