add_dependencies(${test} nnconform)
if(TARGET nngrad-cpu)
  add_dependencies(${test} nngrad-cpu)
endif()
