add_dependencies(${test} mock-host nngrad-plugins)
