# Read by find_package(attile). Defines attile::attile and attile::compiled.

include(${CMAKE_CURRENT_LIST_DIR}/dependencies.cmake)
if(attile_NOT_FOUND_MESSAGE)
  set(attile_FOUND FALSE)
else()
  include(${CMAKE_CURRENT_LIST_DIR}/attileTargets.cmake)
endif()
