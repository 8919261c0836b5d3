# Built beside the examples, not among the real plugins, so that nothing finds it by accident.
add_library(nngrad-example MODULE device.c elements.c kernels.c program.c)
target_include_directories(nngrad-example PRIVATE ${PROJECT_SOURCE_DIR}/core/include)
target_link_libraries(nngrad-example PRIVATE m)
# With the visibility that a plain compiler command gives, as a copy of it will have.
set_target_properties(nngrad-example PROPERTIES C_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
