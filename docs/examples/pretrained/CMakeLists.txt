# These need published weights, so tests/slow/pretrained runs them. It also loads the library.
if(NOT TARGET nngrad-io)
  return()
endif()
add_library(pretrained-models SHARED gpt2.c resnet18.c)
set_target_properties(pretrained-models PROPERTIES C_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
target_link_libraries(pretrained-models PUBLIC nngrad nngrad-io)

foreach(name finetune_gpt2 finetune_resnet18)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE pretrained-models)
endforeach()
