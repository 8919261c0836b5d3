# Run by tests/slow/endurance.
add_executable(endurance main.c)
target_link_libraries(endurance PRIVATE nngrad)
