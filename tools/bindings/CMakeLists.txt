# The bindings are generated from the public headers, by Python programs in this folder.
if(NN_PYTHON OR CMAKE_Fortran_COMPILER_LOADED)
  find_package(Python3 3.11 QUIET COMPONENTS Interpreter OPTIONAL_COMPONENTS Development.Module)
endif()

set(headers ${PROJECT_SOURCE_DIR}/core/include)
file(GLOB_RECURSE header_files CONFIGURE_DEPENDS ${headers}/*.h)
file(GLOB generators CONFIGURE_DEPENDS *.py)
set(bound_headers nn.h)
set(bound_libraries nngrad)
if(TARGET nngrad-io)
  list(APPEND bound_headers io.h)
  list(APPEND bound_libraries nngrad-io)
endif()

# Has GENERATOR.py write the files that follow.
function(nn_generate_binding generator)
  set(folder ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  add_custom_command(OUTPUT ${ARGN} VERBATIM
    COMMAND ${Python3_EXECUTABLE} -B ${folder}/${generator}.py ${headers} ${ARGN} ${bound_headers}
    DEPENDS ${generators} ${header_files})
endfunction()

add_subdirectory(../python ${PROJECT_BINARY_DIR}/tools/python)
add_subdirectory(../fortran ${PROJECT_BINARY_DIR}/tools/fortran)
