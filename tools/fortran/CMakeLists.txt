# The Fortran module, and libnngrad-fortran, which holds its procedures.
if(NN_FORTRAN AND CMAKE_Fortran_COMPILER_LOADED AND Python3_Interpreter_FOUND)
  set(can_build TRUE)
endif()
nn_optional_part("the Fortran module" can_build "gfortran and python3")
if(NOT can_build)
  return()
endif()

set(source ${CMAKE_CURRENT_BINARY_DIR}/nngrad.f90)
set(modules ${PROJECT_BINARY_DIR}/fortran)
nn_generate_binding(fortran ${source})
add_custom_command(OUTPUT ${source} APPEND DEPENDS nngrad.f90.in)

add_library(nngrad-fortran SHARED ${source})
add_library(nngrad::nngrad-fortran ALIAS nngrad-fortran)
target_link_libraries(nngrad-fortran PUBLIC ${bound_libraries})
target_include_directories(nngrad-fortran INTERFACE $<BUILD_INTERFACE:${modules}>)
# The procedures only pass arguments on, so optimising would only slow the build. A callback may
# enter one again.
target_compile_options(nngrad-fortran PRIVATE -O0 $<$<Fortran_COMPILER_ID:GNU>:-frecursive>)
set_target_properties(nngrad-fortran PROPERTIES Fortran_MODULE_DIRECTORY ${modules}
  Fortran_PREPROCESS OFF INSTALL_RPATH $ORIGIN
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
add_dependencies(nngrad-installed nngrad-fortran)

# Only the compiler that wrote nngrad.mod can read it. Any other compiles the source.
install(TARGETS nngrad-fortran EXPORT nngrad LIBRARY COMPONENT fortran
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/nngrad/fortran)
install(FILES ${modules}/nngrad.mod ${source} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/nngrad/fortran
        COMPONENT fortran)
