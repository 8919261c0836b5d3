# Run by tests/slow/endurance.
add_executable(endurance main.c)
target_link_libraries(endurance PRIVATE nngrad)
set_target_properties(endurance PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
