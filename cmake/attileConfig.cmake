# Read by find_package(attile). Defines attile::attile and attile::compiled.

include(${CMAKE_CURRENT_LIST_DIR}/dependencies.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/attileTargets.cmake)
