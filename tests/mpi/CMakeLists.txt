# ranks.c is started under mpirun by unit/mpi_ranks.c.
if(TARGET nngrad-mpi)
  find_package(MPI REQUIRED COMPONENTS C)
  add_executable(mpi-ranks ranks.c ../mock/machine.c)
  target_link_libraries(mpi-ranks PRIVATE nngrad-mpi MPI::MPI_C m ${CMAKE_DL_LIBS})
  set_target_properties(mpi-ranks PROPERTIES ENABLE_EXPORTS ON
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()
