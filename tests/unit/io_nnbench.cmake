add_dependencies(${test} nngrad-cpu nnbench)
