# What attile needs, both to build and once installed. A parent project's own Eigen is used if it has one.

find_package(Threads REQUIRED)

if(NOT TARGET Eigen3::Eigen)
  # No version is asked for, because Eigen 5 rejects a request for 3.4.
  find_package(Eigen3 REQUIRED NO_MODULE)
  if(Eigen3_VERSION VERSION_LESS 3.4)
    message(FATAL_ERROR "attile needs Eigen 3.4 or later, and ${Eigen3_DIR} holds ${Eigen3_VERSION}")
  endif()
endif()
