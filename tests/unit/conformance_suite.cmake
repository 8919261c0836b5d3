add_dependencies(${test} nnconform nngrad-faulty)
