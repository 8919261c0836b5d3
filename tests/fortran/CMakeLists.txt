if(TARGET nngrad-fortran AND TARGET nngrad-io)
  add_executable(fortran_module module.f90)
  set_target_properties(fortran_module PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(fortran_module PRIVATE nngrad-fortran)
  target_compile_options(fortran_module PRIVATE
    $<$<Fortran_COMPILER_ID:GNU>:-std=f2018 -Wno-compare-reals -Wno-function-elimination>)
  nn_test(fortran_module cpu fortran_module)
endif()
