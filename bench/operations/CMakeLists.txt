# attile's side of compare_operations.py.
add_library(operations_adapter MODULE operations_adapter.cpp)
set_target_properties(operations_adapter PROPERTIES PREFIX "" OUTPUT_NAME operations)
target_link_libraries(operations_adapter PRIVATE attile::compiled)
