target_compile_definitions(${test} PRIVATE CMAKE_COMMAND="${CMAKE_COMMAND}")
