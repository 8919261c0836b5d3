add_dependencies(${test} nntrain nnrun nngrad-cpu mock-plugin nngrad-example)
