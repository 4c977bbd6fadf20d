cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

include(FetchContent)
FetchContent_Declare(attile GIT_REPOSITORY ${ATTILE_URL} GIT_TAG main)
FetchContent_MakeAvailable(attile)
include(../app/app.cmake)
