# A user's program, once for each of attile's targets. `./dev check package` builds the projects beside this folder.

foreach(library attile compiled)
  add_executable(uses_${library} ${CMAKE_CURRENT_LIST_DIR}/main.cpp)
  target_link_libraries(uses_${library} PRIVATE attile::${library})
endforeach()
