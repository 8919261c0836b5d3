add_dependencies(${test} nnrun nngrad-cpu)
