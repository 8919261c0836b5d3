add_dependencies(${test} nntrain nngrad-plugins)
