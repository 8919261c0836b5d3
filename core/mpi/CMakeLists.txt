find_package(MPI QUIET COMPONENTS C)
nn_optional_part(MPI MPI_C_FOUND "libopenmpi-dev openmpi-bin")
if(MPI_C_FOUND)
  nn_add_library(nngrad-mpi placement.c transport.c)
  # A program that includes nngrad/mpi.h links its own MPI, as it would without nngrad.
  target_link_libraries(nngrad-mpi PUBLIC nngrad PRIVATE MPI::MPI_C)
endif()
