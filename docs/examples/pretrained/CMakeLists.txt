# These need a model's folder, so the tests of tuning run them, and tests/slow/pretrained.
if(NOT TARGET nngrad-io)
  return()
endif()
foreach(name finetune_chat finetune_classifier)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE nngrad nngrad-io)
endforeach()
