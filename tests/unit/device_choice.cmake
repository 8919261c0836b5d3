target_sources(${test} PRIVATE ${PROJECT_SOURCE_DIR}/tests/mock/machine.c)
set_target_properties(${test} PROPERTIES ENABLE_EXPORTS ON)
add_dependencies(${test} mock-plugin nngrad-example nngrad-plugins)
