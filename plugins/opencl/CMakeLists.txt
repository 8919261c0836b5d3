find_package(OpenCL 1.2 QUIET)
nn_optional_part(opencl OpenCL_FOUND ocl-icd-opencl-dev)
if(NOT OpenCL_FOUND)
  return()
endif()

nn_add_plugin(opencl device.c list.c plan.c)
nn_gpu_embed(nngrad-opencl dialect.cl matrices.cl)
target_link_libraries(nngrad-opencl PRIVATE nngrad-gpu OpenCL::OpenCL)
