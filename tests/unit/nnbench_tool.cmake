add_dependencies(${test} nngrad-plugins nnbench)
