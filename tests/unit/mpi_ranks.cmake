if(TARGET mpi-ranks)
  add_dependencies(${test} mpi-ranks mock-plugin nngrad-example nngrad-plugins nnprobe
                   example_data_parallel)
endif()
