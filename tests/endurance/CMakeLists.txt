# Run by tests/slow/endurance.
add_executable(endurance main.c)
set_target_properties(endurance PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(endurance PRIVATE nngrad)
