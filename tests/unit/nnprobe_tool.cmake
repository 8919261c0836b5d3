add_dependencies(${test} mock-plugin nngrad-example nngrad-plugins nnprobe nnconform)
