# What attile needs, both to build and once installed. A parent project's own Eigen is used if it has one.
# If something is missing, attile_NOT_FOUND_MESSAGE says what.

set(attile_NOT_FOUND_MESSAGE "")

find_package(Threads QUIET)
if(NOT Threads_FOUND)
  set(attile_NOT_FOUND_MESSAGE "attile needs threads, and CMake found none")
endif()

if(NOT TARGET Eigen3::Eigen)
  # No version is asked for, because Eigen 5 rejects a request for 3.4.
  find_package(Eigen3 QUIET NO_MODULE)
  if(NOT Eigen3_FOUND)
    set(attile_NOT_FOUND_MESSAGE "attile needs Eigen 3.4 or later: install it, or set Eigen3_DIR")
  elseif(Eigen3_VERSION VERSION_LESS 3.4)
    set(attile_NOT_FOUND_MESSAGE "attile needs Eigen 3.4 or later, and ${Eigen3_DIR} holds ${Eigen3_VERSION}")
  endif()
endif()
